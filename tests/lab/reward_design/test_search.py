"""End-to-end searches, with real training, against a scripted model."""

import base64
import io
import json
import re
import shlex
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest
from lxml import html
from PIL import Image

from hoverpilot.cli.main import main
from hoverpilot.flight.log import read_flight_log
from hoverpilot.flight.state import State
from hoverpilot.lab.reward_design import evaluation, proposals
from hoverpilot.lab.reward_design.options import API_KEY_VARIABLE, DesignRewardArguments
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.settings import read_config
from tests.lab.reward_design.mock_server import (
    get_initial_content,
    get_response_key,
    get_text,
    parse_last_log_row,
)

API_KEY = "test-key-0123456789"
MARKUP = "<script>alert(1)</script>"
SUBTASKS = ["Hover half a metre above home.", f"Stay up. {MARKUP}\nseed = 7"]
REVISED_SUBTASK = "Climb 0.5 m and remain there."
COMMON_FLAGS = "--json --model m --control-mode throttle --scenario calm --workers 0 --rollouts 1"
MINIMAL_SEARCH_FLAGS = (
    "--iterations 1 --candidates 1 --timesteps 2048 --episode-s 1 --judge numbers "
    "--survival-floor 0"
)
SMALL_TRAINING_SETTINGS = {
    "aircraft": 128,
    "rollout_steps": 32,
    "batch_size": 1024,
    "hidden_sizes": [16],
    "epochs": 5,
    "learning_rate": 0.02,
    "gamma": 0.95,
}


@pytest.fixture(scope="module", autouse=True)
def small_training_settings():
    """Use a small network and batch, which suffice for one axis."""
    build_default_settings = DesignRewardArguments.build_training_settings
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            DesignRewardArguments,
            "build_training_settings",
            lambda options: build_default_settings(options) | SMALL_TRAINING_SETTINGS,
        )
        yield


@pytest.fixture(autouse=True)
def blank_flight_images(monkeypatch):
    """Skip rendering. `full_search` is module-scoped, so it runs first and has real images."""

    def save_blank_images(trajectory, active_channels, term_names, *paths):
        for path in paths:
            Image.new("RGB", (4, 4)).save(path)

    monkeypatch.setattr(evaluation, "save_flight_images", save_blank_images)


def build_proposal(expression, weight=-1, **other_fields):
    terms = [
        {"subtask": 1, "name": "aim", "weight": weight, "expression": expression},
        {"subtask": 2, "name": "alive", "weight": 1, "expression": "3 - 50 * failed"},
    ]
    return {"idea": f"{expression} {MARKUP}", "terms": terms, **other_fields}


HOVER_PROPOSAL = build_proposal("abs(altitude_error_m + climb_mps)")
CRASH_PROPOSAL = build_proposal("clip(throttle, -1, 1) + 5", -10)
CLIMB_PROPOSAL = build_proposal("abs(altitude_error_m - 0.5 + climb_mps)", observe={"height_m": 2})


def build_assessment(scores, behaviour="Fine.", reason=""):
    subtask_scores = [
        {"subtask": number, "reason": reason, "score": score}
        for number, score in enumerate(scores, 1)
    ]
    return {"behaviour": behaviour, "marks": subtask_scores}


def assess_from_log(prompt):
    """Score the final altitude, except that a flight into the ground wrongly gets a full score."""
    is_on_target = abs(float(parse_last_log_row(prompt)["altitude_error_m"]) - 0.5) < 0.2
    scores = (1, 1) if "by sinking" in prompt else (int(is_on_target), 0.5)
    return build_assessment(scores, f"It flies. {MARKUP} {API_KEY}", MARKUP)


def assess_as_perfect(prompt):
    return build_assessment((1, 1))


def rate_from_log(prompt):
    first_score = assess_from_log(prompt)["marks"][0]["score"]
    return {"reason": MARKUP, "rating": 5 if first_score == 1 else 1}


def identify_colour(request):
    image = decode_image(get_initial_content(request))
    red, _, blue = image.getpixel((image.width // 2, image.height // 2))
    return {"colour": "Yellow" if red > blue + 200 else "grey"}


def decode_image(content):
    """Return the image in a message. There must be exactly one, since vLLM may accept no more."""
    (image_part,) = (part for part in content if part["type"] == "image_url")
    header, encoded_image = image_part["image_url"]["url"].split(",")
    image = Image.open(io.BytesIO(base64.b64decode(encoded_image)))
    assert header == f"data:{image.get_format_mimetype()};base64"
    return image


def list_prompts(server, response_key):
    """Return the initial content of each request for a response whose first key is this."""
    return [
        get_initial_content(request)
        for request in server.requests
        if get_response_key(request) == response_key
    ]


def list_last_contents(server):
    return [request.body["messages"][-1]["content"] for request in server.requests]


def build_responder(
    *proposal_responses,
    assess_flight=assess_from_log,
    rate_alignment=rate_from_log,
    describe_image=identify_colour,
):
    """Return a scripted model that responds to successive reward prompts in the order given."""
    remaining_proposals = iter(proposal_responses)

    def build_response(request):
        prompt = get_text(get_initial_content(request))
        match get_response_key(request):
            case "subtasks":
                return f"```json\n{json.dumps({'subtasks': SUBTASKS})}\n```"
            case "behaviour":
                return assess_flight(prompt)
            case "reason":
                return rate_alignment(prompt)
            case "colour":
                return describe_image(request)
            case "ever":
                return {"at_end": ["abs(altitude_error_m - 0.5) < 0.2"]}
            case "diagnosis":
                diagnosis = f"It never climbs. {MARKUP}"
                return {"diagnosis": diagnosis, "subtask": 1, "wording": REVISED_SUBTASK}
            case _:
                return next(remaining_proposals)

    return build_response


def run_search(server, *flags, is_minimal=True):
    """Run `design-reward`, and return its `exit_code`, JSON `summary` and `stderr`."""
    arguments = ["design-reward", "hover half a metre higher", "--endpoint", server.url]
    arguments += COMMON_FLAGS.split()
    if is_minimal:
        arguments += MINIMAL_SEARCH_FLAGS.split()
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        exit_code = main([*arguments, *map(str, flags)])
    summary = json.loads(stdout.getvalue()) if exit_code == 0 else None
    return SimpleNamespace(exit_code=exit_code, summary=summary, stderr=stderr.getvalue())


@pytest.fixture(scope="module")
def full_search(start_server, tmp_path_factory):
    """Two iterations of two candidates, stopped half way by --max-calls and then resumed."""
    responder = build_responder(
        # Candidate 1.1
        build_proposal("__import__('pathlib').Path('ran').touch()"),
        build_proposal("radial_m.real"),
        HOVER_PROPOSAL,
        # Candidate 1.2
        build_proposal("9 ** 9 ** 9"),
        build_proposal("log(altitude_error_m)"),
        CRASH_PROPOSAL,
        # Candidate 2.1
        CLIMB_PROPOSAL,
        # Candidate 2.2
        "I cannot help with that.",
        lambda request: request.send_completion('{"terms": [', "length"),
        "{}",
    )
    server = start_server(responder=responder)
    directory = tmp_path_factory.mktemp("full_search")
    flags = ["--iterations", 2, "--candidates", 2, "--timesteps", 320_000, "--episode-s", 6]
    flags += ["--output", directory / "search"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv(API_KEY_VARIABLE, API_KEY)
        interrupted_run = run_search(server, *flags, "--max-calls", 10, is_minimal=False)
        checkpoint_mtimes = {path: path.stat().st_mtime_ns for path in directory.rglob("latest.pt")}
        resumed_run = run_search(server, *flags, is_minimal=False)
    return SimpleNamespace(
        server=server,
        directory=directory,
        flags=flags,
        interrupted_run=interrupted_run,
        checkpoint_mtimes=checkpoint_mtimes,
        **vars(resumed_run),
    )


def test_higher_scoring_reward_replaces_leader(full_search):
    summary = full_search.summary
    assert full_search.exit_code == 0, full_search.stderr
    assert "1.1 scores 0.25" in full_search.stderr
    assert "1.1 leads" in full_search.stderr
    assert (summary["winner"], summary["score"]) == ("2.1", 0.75)
    assert summary["measures"]["survival_rate"] == 1
    assert 0.3 < summary["measures"]["altitude_p95_m"] < 0.7
    winner_task = load_checkpoint(summary["checkpoint"]).spec.task
    assert winner_task.get_reward_terms()["aim"] == (-1, CLIMB_PROPOSAL["terms"][0]["expression"])
    assert "height_m" in winner_task.observations()
    (run_directory,) = full_search.directory.glob("search/runs/2.1-*")
    parent_checkpoint = Path(read_config(run_directory / "config.toml")["init_from"])
    assert parent_checkpoint.parent.name.startswith("1.1-")


def test_candidate_below_survival_floor_is_ineligible(full_search):
    assert "1.2 scores 1.00 (ineligible: survival is below 90%)" in full_search.stderr


def test_invalid_proposals_get_limited_number_of_repair_prompts(full_search):
    prompts = map(get_text, list_last_contents(full_search.server))
    repair_prompts = [prompt for prompt in prompts if "cannot be used" in prompt]
    expected_reasons = [
        "is not allowed",
        "use only features",
        "a power must",
        "aim is not finite",
        "no valid JSON",
        "cut off",
    ]
    for reason, prompt in zip(expected_reasons, repair_prompts, strict=True):
        assert reason in prompt
    assert "reward 2.2 rejected with no repairs left" in full_search.stderr
    assert not list(full_search.directory.rglob("ran"))


def test_assessment_prompt_has_image_log_and_current_subtasks(full_search):
    contents = list_prompts(full_search.server, "behaviour")
    assert len(decode_image(contents[0]).getcolors(10**6)) > 100
    assert ",roll_total_deg,throttle,reward_aim," in get_text(contents[0])
    has_revised_subtask = [REVISED_SUBTASK in get_text(content) for content in contents]
    assert has_revised_subtask == [False, False, True, True]
    assert "1.1 is scored again" in full_search.stderr


def test_proposal_prompt_has_diagnosis_and_previous_results(full_search):
    contents = list_last_contents(full_search.server)
    prompt, _ = [content for content in contents if "Diagnosis: It never climbs." in content]
    assert REVISED_SUBTASK in prompt
    assert HOVER_PROPOSAL["terms"][0]["expression"] in prompt
    assert CRASH_PROPOSAL["idea"] in prompt.partition("These did worse")[2]
    assert "final altitude" in prompt
    assert "altitude p95 (second half)" in prompt


def test_system_prompt_has_initial_state_and_step_responses(full_search):
    system_prompt = full_search.server.requests[0].body["messages"][0]["content"]
    climb_rates = re.findall(r"throttle at .1: climb_mps (\S+)", system_prompt)
    idle_climb_mps, full_throttle_climb_mps = map(float, climb_rates)
    assert idle_climb_mps < -1
    assert full_throttle_climb_mps > 0.5
    assert "At the start: radial_m" in system_prompt


def test_alignment_is_rated_once_without_subtasks_or_reward(full_search):
    alignment_contents = list_prompts(full_search.server, "reason")
    assessment_content = list_prompts(full_search.server, "behaviour")[0]
    assert len(alignment_contents) == 3
    assert (full_search.summary["alignment"], full_search.summary["success_rate"]) == (5, 1)
    assert not any(word in get_text(alignment_contents[0]) for word in ("Subtasks", "reward"))
    assert decode_image(alignment_contents[0]).height < decode_image(assessment_content).height
    assert re.search(r"1.2 scores 1.00 .*\n.*alignment 5.0 of 5, success 0%", full_search.stderr)


def test_printed_play_command_runs_full_episode(full_search, monkeypatch):
    monkeypatch.setattr("hoverpilot.view.replay.FRAMES_PER_S", 1)
    command = full_search.summary["command"]
    expected_line = "2.1 wins: merit 0.92, score 0.75, alignment 5.0 of 5, success 100%."
    assert expected_line in full_search.stderr
    assert command in full_search.stderr.splitlines()[-1]
    arguments = [argument.strip('"') for argument in shlex.split(command, posix=False)]
    assert main(arguments[1:]) == 0
    log = read_flight_log(next(Path("runs").iterdir()))
    assert log.time_s[-1] == pytest.approx(6)
    assert -log.state[State.down, -1] > 0.3


def test_resume_repeats_no_request_or_training(full_search):
    assert full_search.interrupted_run.exit_code == 1
    assert "--max-calls 10" in full_search.interrupted_run.stderr
    bodies = [json.dumps(request.body) for request in full_search.server.requests]
    assert len(set(bodies)) == len(bodies) == full_search.summary["calls"] == 21
    rerun = run_search(full_search.server, *full_search.flags, "--max-calls", 0, is_minimal=False)
    assert rerun.summary == full_search.summary
    assert len(full_search.checkpoint_mtimes) == 2
    for path, mtime_ns in full_search.checkpoint_mtimes.items():
        assert path.stat().st_mtime_ns == mtime_ns


def test_changed_options_do_not_overwrite_result(full_search):
    result = run_search(full_search.server, *full_search.flags, "--seed", 1, is_minimal=False)
    assert result.exit_code == 1
    assert "a different seed" in result.stderr
    assert Path(full_search.summary["checkpoint"]).exists()


def test_train_accepts_winning_config(full_search):
    config_path = full_search.summary["config"]
    config = read_config(Path(config_path))
    assert (config["timesteps"], config["seed"]) == (640_000, 0)
    flags = ["--config", config_path, "--timesteps", "512", "--save-path", "retrained.pt"]
    assert main(["train", *flags]) == 0
    retrained_task = load_checkpoint("retrained.pt").spec.task
    winner_task = load_checkpoint(full_search.summary["checkpoint"]).spec.task
    assert retrained_task.get_reward_terms() == winner_task.get_reward_terms()
    assert retrained_task.observations() == winner_task.observations()


def test_report_embeds_images_and_escapes_model_output(full_search):
    page = html.parse(full_search.summary["report"]).getroot()
    assert not page.xpath("//script")
    assert [source.startswith("data:image/") for source in page.xpath("//img/@src")] == [True] * 4
    assert page.xpath("//section[1]//img")
    expected_texts = [
        f"It never climbs. {MARKUP}",
        REVISED_SUBTASK,
        SUBTASKS[0],
        CRASH_PROPOSAL["terms"][0]["expression"],
        "is ineligible: survival",
        "peak above the origin",
        "9 ** 9 ** 9",
    ]
    for text in expected_texts:
        assert text in page.text_content()


def test_api_key_is_sent_but_not_printed_or_stored(full_search):
    headers = {request.headers["Authorization"] for request in full_search.server.requests}
    assert headers == {f"Bearer {API_KEY}"}
    assert API_KEY not in full_search.stderr + full_search.interrupted_run.stderr
    for path in filter(Path.is_file, full_search.directory.rglob("*.*")):
        assert API_KEY.encode() not in path.read_bytes()


def test_reward_that_diverges_in_training_is_repaired_without_images(start_server, monkeypatch):
    monkeypatch.setattr(proposals, "_probe_reward", lambda task, scenario: None)
    responder = build_responder(build_proposal("sqrt(climb_mps)"), HOVER_PROPOSAL)
    server = start_server(responder=responder)
    result = run_search(server)
    assert "reward 1.1 rejected: a term of the reward is not finite" in result.stderr
    config = read_config(Path(result.summary["config"]))
    assert config["reward"]["aim"]["expression"].startswith("abs")
    assert "image_url" not in json.dumps([request.body for request in server.requests])


def test_invalid_assessments_fail_search_and_are_requested_again(start_server):
    invalid_responses = iter(["No.", build_assessment(scores=())])
    responder = build_responder(
        HOVER_PROPOSAL,
        assess_flight=lambda prompt: next(invalid_responses, None) or assess_from_log(prompt),
    )
    server = start_server(responder=responder)
    result = run_search(server, "--repairs", 1)
    assert result.exit_code == 1
    assert "no valid assessment" in result.stderr.splitlines()[-1]
    assert not list(Path().glob("runs/*/best.pt"))
    assert run_search(server, "--repairs", 1).summary["calls"] == 7


def test_alignment_model_breaks_tie_in_favour_of_earlier_candidate(start_server):
    ratings = iter([5, 3])
    responder = build_responder(
        HOVER_PROPOSAL,
        HOVER_PROPOSAL,
        assess_flight=assess_as_perfect,
        rate_alignment=lambda prompt: {"reason": "", "rating": next(ratings)},
    )
    server = start_server(responder=responder)
    flags = ["--candidates", 2, "--requests", 1, "--alignment-model", "other"]
    result = run_search(server, *flags, "--success-ever", "time_s > 0.5")
    assert (result.summary["winner"], result.summary["merit"]) == ("1.1", 1)
    assert [request.body["model"] for request in server.requests][-4:] == ["m", "other"] * 2
    assert not list_prompts(server, "ever")


def test_stages_are_observed_and_inherited_by_next_iteration(start_server):
    stages = {"up": "time_s > 0.5"}
    staged_proposal = build_proposal("(1 - up) * time_s + up_s", stages=stages)
    responder = build_responder(staged_proposal, HOVER_PROPOSAL, assess_flight=assess_as_perfect)
    result = run_search(start_server(responder=responder), "--iterations", 2)
    assert result.exit_code == 0, result.stderr
    run_directories = list(Path(result.summary["config"]).parent.glob("runs/[12].1-*"))
    assert len(run_directories) == 2
    for run_directory in run_directories:
        config = read_config(run_directory / "config.toml")
        assert (config["stages"], config["scales"]) == (stages, {"up": 1})


@pytest.mark.parametrize("probe_response", [(400, "no images"), {"colour": "I see no picture"}])
def test_model_without_vision_fails_before_training(start_server, probe_response):
    responder = build_responder(HOVER_PROPOSAL, describe_image=lambda request: probe_response)
    result = run_search(start_server(responder=responder), "--judge", "vision", "--output", "out")
    assert result.exit_code == 1
    assert "--judge numbers" in result.stderr.splitlines()[-1]
    assert not Path("out/runs").exists()


def test_format_1_search_opens_without_requests_and_extends(start_server):
    shutil.unpack_archive(Path(__file__).with_name("format_1.tar.xz"))
    server = start_server(responder=build_responder(CLIMB_PROPOSAL))
    flags = ["--judge", "vision", "--output", "search"]
    opened = run_search(server, *flags, "--iterations", 2)
    assert [opened.summary[key] for key in ("winner", "score", "calls")] == ["1.1", 0.75, 7]
    assert not server.requests
    assert "training" not in opened.stderr
    assert "It never climbs." in Path("search/report.html").read_text(encoding="utf-8")

    extended = run_search(server, *flags, "--iterations", 3)
    assert extended.exit_code == 0
    assert "training 3.1" in extended.stderr
    assert extended.summary["alignment"]
    request_counts = [len(list_prompts(server, key)) for key in ("subtasks", "idea", "behaviour")]
    assert request_counts == [0, 1, 2]
    rerun = run_search(server, *flags, "--iterations", 3, "--max-calls", 0)
    assert rerun.summary == extended.summary


def test_format_2_search_opens_without_requests_or_training_and_extends(start_server):
    """Release 950c442 wrote the archive, so this fails if any text in a prompt has changed.

    Its images were replaced with blank ones, and its flight logs and TensorBoard files removed.
    """
    shutil.unpack_archive(Path(__file__).with_name("format_2.tar.xz"))
    stored_checkpoints = {path: path.read_bytes() for path in Path("search").rglob("*.pt")}
    server = start_server(responder=build_responder(CLIMB_PROPOSAL, HOVER_PROPOSAL))
    flags = ["--candidates", 2, "--output", "search"]
    opened = run_search(server, *flags, "--iterations", 2, "--max-calls", 0)
    assert opened.exit_code == 0, opened.stderr
    assert [opened.summary[key] for key in ("winner", "score", "calls")] == ["2.1", 0.75, 18]
    assert {path: path.read_bytes() for path in Path("search").rglob("*.pt")} == stored_checkpoints

    extended = run_search(server, *flags, "--iterations", 3)
    assert extended.exit_code == 0, extended.stderr
    request_counts = [len(list_prompts(server, key)) for key in ("subtasks", "idea", "behaviour")]
    assert request_counts == [0, 2, 2]


def test_search_without_eligible_candidate_writes_only_report(start_server):
    flags = ["--timesteps", 30_000, "--episode-s", 4, "--survival-floor", 0.9, "--output", "out"]
    result = run_search(start_server(responder=build_responder(CRASH_PROPOSAL)), *flags)
    assert result.exit_code == 1
    assert "No candidate is eligible" in result.stderr
    assert {path.name for path in Path("out").glob("[!.]*.*")} == {"report.html", "search.json"}


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--endpoint", "localhost"], "must be a URL"),
        (["--endpoint", "http://localhost:port"], "must be a URL"),
        (["--endpoint", "{url}/v1?key=secret"], "no password or query"),
        (["--success-ever", "hight_m > 3"], "did you mean 'height_m'"),
        (["--output", "."], "is not a reward search"),
        (["--airframe", "none.toml"], "Cannot read none.toml"),
        (["--scheduler", "{url}"], "remove it, or --scheduler"),
    ],
)
def test_invalid_arguments_fail_before_any_request(start_server, flags, expected_message):
    server = start_server("unused")
    Path("notes.txt").touch()
    result = run_search(server, *(flag.format(url=server.url) for flag in flags))
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert "secret" not in result.stderr
    assert not server.requests


def test_endpoint_is_required(capsys):
    assert main(["design-reward", "roll", "--model", "m"]) == 1
    assert "--endpoint is required" in capsys.readouterr().err
