import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import hoverpilot
from hoverpilot.cli.main import COMMANDS, main
from hoverpilot.cli.training import TrainArguments
from hoverpilot.learn.config_format import format_config


@pytest.fixture(autouse=True)
def isolated_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_settings(flags):
    """Return the training settings for `flags`, as attributes of one object."""
    return SimpleNamespace(**TrainArguments.parse(flags).settings.to_flat_dict())


def test_help_is_ascii_and_imports_no_slow_libraries():
    code = f"""
import contextlib, sys
from hoverpilot.cli.main import main
main([])
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
main(["train", "--gamma", "5"])
print(sorted({{"torch", "numba", "pandas", "matplotlib", "scipy"}} & set(sys.modules)))
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert process.stdout.decode("ascii").count("usage: hoverpilot-ppo") == len(COMMANDS) + 1
    assert process.stdout.splitlines()[-1] == b"[]"


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("train --gamma 5", "--gamma cannot be '5'"),
        ("train --epochs 0", "--epochs"),
        ("train --batch-size 0", "--batch-size"),
        ("train --timesteps -3", "--timesteps"),
        ("train --learning-rate nan", "--learning-rate"),
        ("train --timestep 3", "did you mean '--timesteps'"),
        ("train --control-mode flaps", "'elevator'"),
        ("train --control-mode all --policy-preset elevator-pd", "--control-mode elevator"),
        ("train --scenario gusty", "--sim builtin"),
        ("train --channel-order rudder rudder", "once"),
        ("train --save-path existing.pt", "--force"),
        ("train --save-path existing.pt/inside.pt", "Cannot write"),
        ("train --config absent.toml", "absent.toml"),
        ("train --n-steps 8", "did you mean '--rollout-steps'"),
        ("train --clip-epsilon 0.1", "did you mean '--clip-range'"),
        ("train --entropy-coef 0.1", "did you mean '--entropy-weight'"),
        ("train --policy-initial-std 1", "did you mean '--initial-std'"),
        ("train --max-episode-steps 300", "'--episode-s'? It is in seconds"),
        ("train --symmetry", "stock task"),
        ("train --wind-mps 3", "--sim builtin"),
        ("play", "--checkpoint is required"),
        ("play --checkpoint existing.pt --episodes -1", "--episodes"),
        ("trian", "did you mean 'train'"),
    ],
)
def test_invalid_arguments_print_one_error_line_and_write_nothing(
    command_line, cause, capsys, closed_port, monkeypatch
):
    monkeypatch.setenv("RFLINK_PORT", str(closed_port))
    Path("existing.pt").write_bytes(b"original")
    assert main(command_line.split()) == 1
    stderr = capsys.readouterr().err
    assert cause in stderr and stderr.count("\n") == 1
    assert Path("existing.pt").read_bytes() == b"original" and not Path("runs").exists()


def test_defaults_and_environment_variables_apply_unless_a_flag_is_given(monkeypatch):
    settings = parse_settings({})
    assert (settings.control_mode, settings.policy_preset) == ("elevator", "none")
    assert (settings.sim, settings.timesteps, settings.aircraft) == ("realflight", 30_000, 1)
    monkeypatch.setenv("RFLINK_HOST", "pc.example")
    monkeypatch.setenv("RFLINK_PORT", "123")
    settings = parse_settings({"port": "45"})
    assert (settings.host, settings.port) == ("pc.example", 45)


def test_flags_override_a_config_with_bom_crlf_and_mixed_case():
    text = (
        '\ufeffControl-Mode = " ALL "\r\n\r\ngamma = 0.9\r\nseed = 4\r\n[Reward]\r\nAlive = 2\r\n'
    )
    Path("c.toml").write_bytes(text.encode())
    settings = parse_settings({"config": "c.toml", "gamma": "0.5"})
    assert (settings.control_mode, settings.gamma, settings.seed) == ("all", 0.5, 4)
    assert settings.reward["alive"]["weight"] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gama = 0.9", "c.toml: gama is not a setting; did you mean 'gamma'?"),
        ("format = 2", "upgrade"),
        ("gamma = 0,9", "line 1"),
        ("seed = 1\nSeed = 2", "twice"),
        ("[scales]\ngamma = 0.9", "above the first table"),
        ('save_path = "runs\\new\\best.pt"', "backslash"),
        ('[reward]\nown = { weight = 1, expression = "" }', "empty"),
        ("a = " + "[" * 5000, "c.toml"),
    ],
)
def test_invalid_config_error_states_the_cause(text, cause, capsys):
    Path("c.toml").write_text(text, encoding="utf-8")
    assert main(["train", "--sim", "builtin", "--config", "c.toml"]) == 1
    assert cause in capsys.readouterr().err


def test_written_config_round_trips():
    flags = {"sim": "builtin", "control_mode": "all", "policy_preset": "mlp"}
    expected = TrainArguments.parse(flags).settings
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    assert main(["init-config", *arguments]) == 0
    assert TrainArguments.parse({"config": "hoverpilot.toml"}).settings == expected
    assert main(["init-config"]) == 1

    Path("saved.toml").write_text(format_config(expected), encoding="utf-8")
    assert TrainArguments.parse({"config": "saved.toml"}).settings == expected


def test_train_help_lists_the_common_flags_first(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = capsys.readouterr().out
    assert text.index("everyday:") < text.index("--control-mode MODE") < text.index("PPO:")
    assert text.index("PPO:") < text.index("--target-kl") < text.index("the run:")


def test_exponents_home_paths_and_utf_16_configs_are_accepted(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    Path("c.toml").write_text('reversed_channels = "rudder"', encoding="utf-16")
    settings = parse_settings({"config": "~/c.toml", "timesteps": "1e4", "save_path": "~/models/"})
    assert (settings.timesteps, settings.reversed_channels) == (10_000, ("rudder",))
    assert settings.save_path == tmp_path / "models" / "latest.pt"


def test_closed_stdout_does_not_abort_a_command():
    command = [sys.executable, "-m", "hoverpilot", "init-config"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert Path("hoverpilot.toml").exists()


def test_deleting_lab_plugins_removes_their_commands_and_flags(tmp_path):
    plugin_names = ("cenet", "experiments", "probes", "reward_design", "skills")
    ignore = shutil.ignore_patterns("__pycache__", *plugin_names)
    shutil.copytree(Path(hoverpilot.__file__).parent, tmp_path / "hoverpilot", ignore=ignore)
    code = """
import hoverpilot.learn.trainer
from hoverpilot.cli.main import COMMANDS, main
main([])
main(["train", "--help"])
"""
    text = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"--gamma" in text and b"  calibrate" in text
    for removed_text in (b"skill", b"cenet", b"design-reward", b"sweep", b"probe-"):
        assert removed_text not in text
