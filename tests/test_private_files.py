import stat

from gemini_quota._runtime.private_files import create_private


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_and_each_new_folder_are_private(tmp_path):
    create_private(file := tmp_path / "a" / "b" / "ledger.db")
    assert [mode(file), mode(file.parent), mode(file.parent.parent)] == [0o600, 0o700, 0o700]


def test_what_exists_is_left_as_it_is(tmp_path):
    file = tmp_path / "events.jsonl"
    file.write_text("kept")
    file.chmod(0o644)
    tmp_path.chmod(0o755)
    create_private(file)
    assert (file.read_text(), mode(file), mode(tmp_path)) == ("kept", 0o644, 0o755)
