from importlib.metadata import entry_points, version

from click.testing import CliRunner


def test_the_installed_command_gives_its_version():
    (script,) = entry_points(group="console_scripts", name="gemini-quota")
    assert version("gemini-quota") in CliRunner().invoke(script.load(), ["--version"]).stdout
