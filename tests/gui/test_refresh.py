"""A change refreshes only the widgets that it concerns."""

from unittest.mock import Mock

from helpers.phantoms import DISC

from napari_classicseg.core.method_call import MethodCall


def test_new_setting_refills_neither_the_inputs_nor_the_method_list(driver, monkeypatch):
    driver.viewer.add_image(DISC)
    dock = driver.open_dock("Threshold")
    driver.select_method(dock, "threshold")
    spy = Mock()
    monkeypatch.setattr(dock.inputs_form, "show_rows", spy)
    dock.step_editor.method_shown.connect(lambda method: spy(method))
    dock.apply_method_call(MethodCall("threshold", {"level": 99}))
    driver.wait_until_idle(dock)
    assert dock.step_editor.settings_form.values["level"] == 99
    spy.assert_not_called()
    driver.select_method(dock, "auto_threshold")
    assert spy.call_count == 2
