_NO_IMAGE = "It does not read the image."
_TIME_FIRST = "Its first axis is time, and it has four at most."
DOES_NOT_APPLY = {
    "test_missing_pixels_get_label_0_and_do_not_spread": _NO_IMAGE,
    "test_constant_image_gives_one_region_and_a_notice": _NO_IMAGE,
    "test_oversized_input_is_refused_before_loading": _NO_IMAGE,
    "test_odd_shapes_are_kept": _TIME_FIRST,
    "test_bad_input_is_refused": _TIME_FIRST,
}
