"""The framework: method declarations, input validation, results and the threading policy."""
