import pytest

from tests.support import gates


def test_a_missing_tool_skips_for_a_user_and_fails_in_ci(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.delenv("GPUSEG_REQUIRE_GATES", raising=False)
    with pytest.raises(pytest.skip.Exception, match=r"g\+\+"):
        gates.require_host_compiler()
    monkeypatch.setenv("GPUSEG_REQUIRE_GATES", "1")
    with pytest.raises(pytest.fail.Exception, match=r"g\+\+"):
        gates.require_host_compiler()
