"""Brain extraction and tissue classification in MR scans.

Each algorithm keeps its tuning constants in one frozen `*Parameters` dataclass at the top of its
module. A field that ends in `_mm` is in millimeters of the atlas, so it scales with the head.
"""
