"""The search for the object at one seed, which `grow_region` runs if no tolerance is given.

1. `neighborhood` downsamples the surroundings of the seed into blocks, at several block sizes.
2. `scores` floods each neighborhood at all tolerances and scores the nested regions, using
   `level_maps` and `level_statistics`. `nucleus_prior` adds a bonus in stained sections.
3. `search` enlarges the neighborhoods as needed, and `selection` picks and adjusts one region.
4. `refinement` converts that region from blocks to pixels.

All tuning constants are in `parameters`.
"""
