from tests.support.command import ortwatch

NO_GPU = "CUDA failure 100: no CUDA-capable device is detected ; GPU=-1"


def test_a_log_on_stdin_is_named_with_its_line_and_its_causes():
    outcome = ortwatch("explain", "-", stdin=f"starting\n\x1b[1;31m{NO_GPU}\x1b[m\n")
    assert outcome.code == 1
    assert outcome.stdout.split()[:2] == ["error", "no-device-visible"]
    assert f"| {NO_GPU}\n" in outcome.stdout and "- A variable hides it" in outcome.stdout


def test_a_file_in_utf_16_gives_one_json_document(tmp_path):
    (tmp_path / "log").write_text(NO_GPU, encoding="utf-16")
    outcome = ortwatch("explain", tmp_path / "log", "--json")
    assert (outcome.code, outcome.codes(), outcome.findings()[0]["evidence"]) == (1, ["no-device-visible"], NO_GPU)


def test_a_healthy_log_exits_0():
    outcome = ortwatch("explain", "-", "--json", stdin="INFO model loaded\n")
    assert (outcome.code, outcome.findings()) == (0, [])


def test_an_empty_log_is_no_sign_of_health():
    outcome = ortwatch("explain", "-", "--json")
    assert (outcome.code, outcome.said("bad-flag")) == (2, "The log is empty.")


def test_a_missing_file_and_a_folder_exit_2(tmp_path):
    assert ortwatch("explain", tmp_path).code == 2
    outcome = ortwatch("explain", tmp_path / "missing.log", "--json")
    assert (outcome.code, outcome.codes()) == (2, ["bad-flag"])
    assert "missing.log" in outcome.findings()[0]["message"]
