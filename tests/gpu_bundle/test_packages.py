import pytest

from gpu_bundle import BundleError
from gpu_bundle.packages import divide, read_packages


def test_a_package_is_left_out_only_if_the_host_has_that_version_or_gave_none(tmp_path):
    listing = tmp_path / "host.txt"
    listing.write_text("# pip freeze\n-e /src/app\nNumPy==2.5.2\nclick==7.0\nTyping_Extensions\napp @ file:///app\n")
    needed = {"click": "8.5.1", "numpy": "2.5.2", "rich": "15.0.0", "typing-extensions": "4.16.0"}
    contents = divide(needed, read_packages(listing))
    assert (contents.pins, contents.borrowed) == (["click==8.5.1", "rich==15.0.0"], ["numpy", "typing-extensions"])


def test_a_list_in_another_form_is_refused_with_the_fix(tmp_path):
    (tmp_path / "host.txt").write_text("Package  Version\nnumpy    2.5.2\n")
    with pytest.raises(BundleError, match=r"(?s)host\.txt.*as `pip freeze` does"):
        read_packages(tmp_path / "host.txt")
