"""Connected components, distance transforms, flood fills and thinning."""
