"""What the contract tests need to know of single methods, in a module of the method's name.

`get_settings(shape, transform)` gives the settings without which it does not run. `DOES_NOT_APPLY`
gives, by a test's name, why that test has no meaning for it.
"""
