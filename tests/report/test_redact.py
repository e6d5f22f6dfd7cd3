import ast
import random
import shlex
import socket
from dataclasses import dataclass

import pytest

from tracediff.model.frames import Frame
from tracediff.model.redact import redact, redact_source, redact_text, remember_secrets
from tracediff.model.run import Notice, Run


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    def become(login, host, home):
        monkeypatch.setenv("LOGNAME", login)
        monkeypatch.setenv("HOME", home)
        monkeypatch.setattr(socket, "gethostname", lambda: host)

    become("qvist", "orca7.lab.test", "/gpfs/people/qvist")
    return become


def command(line):
    return shlex.join(redact(Run("capture", 1, command=tuple(shlex.split(line)))).command)


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("/home/other/work/train.py", "~/work/train.py"),
        ("--data=/Users/other.name/sets:/root/x", "--data=~/sets:~/x"),
        (r"C:\Users\Two Words\train.py", r"~\train.py"),
        ("c:/users/other/train.py", "~/train.py"),
        ("/mnt/c/Users/other/a /nfs/home2/other/b ~other/c", "~/a ~/b ~/c"),
        ("file:///home/other/a -I/home/other/include", "file://~/a -I~/include"),
        ("/gpfs/people/qvist/a.json", "~/a.json"),
        ("/scratch/qvist/run /tmp/torchinductor_qvist", "/scratch/USER/run /tmp/torchinductor_USER"),
        ("qvist@orca7.lab.test and ORCA7:29500", "USER@HOST and HOST:29500"),
        ("postgres://reader:p@ss@db.test/x", "postgres://REDACTED@db.test/x"),
        ("s3://id:ab/cd@bucket/x", "s3://REDACTED@bucket/x"),
        ("https://a.test/f?size=3&token=abc&x=1", "https://a.test/f?size=3&token=REDACTED&x=1"),
        ('{"api_key": "abc def", "lr": "3"}', '{"api_key": "REDACTED", "lr": "3"}'),
        ("-H 'Authorization: Bearer abc'", "-H 'Authorization: Bearer REDACTED'"),
        ("wandb login 0123abcd; curl -s -u me:pw x", "wandb login REDACTED; curl -s -u REDACTED x"),
        *((f"use {prefix}{'A1' * 8}{tail}.", "use REDACTED.") for prefix, tail in [("AKIA", ""), ("hf_", "x" * 18)]),
        *((f"{prefix}{'a1' * 18}", "REDACTED") for prefix in ("ghp_", "sk-proj-", "xoxb-", "glpat-")),
    ],
)
def test_private_text_is_removed_once_and_for_all(text, redacted):
    assert redact_text(text) == redacted
    assert redact_text(redacted) == redacted


@pytest.mark.parametrize(
    ("line", "redacted"),
    [
        ("x --token abc --lr 3", "x --token REDACTED --lr 3"),
        ("x --password 'two words' --hf_token='a b'", "x --password REDACTED --hf_token=REDACTED"),
        ("env WANDB_API_KEY=abc PGPASSWORD=abc x", "env WANDB_API_KEY=REDACTED PGPASSWORD=REDACTED x"),
        ("x +logger.apiKey=abc --key -abc", "x +logger.apiKey=REDACTED --key REDACTED"),
        (
            """bash -c 'HF_TOKEN=abc python x.py --secret "a b" && y --api-key=abc; z'""",
            """bash -c 'HF_TOKEN=REDACTED python x.py --secret "REDACTED" && y --api-key=REDACTED; z'""",
        ),
        ("bash -c 'x --fast --token abc'", "bash -c 'x --fast --token REDACTED'"),
    ],
)
def test_secrets_leave_commands(line, redacted):
    assert command(line) == redacted


@pytest.mark.parametrize(
    "words",
    [
        *(f"--{flag} hunter2" for flag in ("pwd", "db_pwd", "hftoken", "hf_token_write", "OPENAIKEY", "dbpassword")),
        *(f"--{flag}=hunter2" for flag in ("creds", "oauth", "client_secret_value", "wandbKey", "jwt", "tokens")),
        "--api-keys hunter2 hunter2",
        "--auth-header 'X-Team: hunter2'",
        "--slack_webhook_url https://a.test/services/T1/hunter2",
        "--config '{api_key: hunter2, lr: 3}'",
        "+logger={api_key:hunter2,lr:3}",
        "--yaml 'password: hunter2'",
        """--json '{"api_keys": ["hunter2", "hunter2"]}'""",
        "--db name:hunter2@host/table",
        "--db=name:hunter2@tcp(host:3306)/table",
        "--callback 'https://a.test/cb?code=hunter2&page=2'",
        "--data 'https://a.test/f?X-Amz-Security=hunter2hunter2hunter2hunter2'",
        "--notify https://a.test/api/webhooks/12/hunter2",
    ],
)
def test_each_kind_of_secret_is_caught_and_the_next_setting_is_kept(words):
    redacted = command(f"x {words} --max_new_tokens 50")
    assert ("hunter2" in redacted, redacted.endswith(" --max_new_tokens 50")) == (False, True)


@pytest.mark.parametrize(
    "line",
    [
        "x --tokens 4096 --key_dim 64 --token_budget 2M --eos_token_id 2 --num_key_value_heads 8 --monkey patch",
        "x --image app:1.2@sha256:abc --data 'https://a.test/f?split=train' --tokens_per_sample 512 --code python",
        "x --max-tokens 50 --tokenizer bert --pad-token PAD --max_new_tokens=9 --sort-key length --keyframes 4",
        "x --use-auth-token --lr 3 --use_auth_token True --token-file secrets.txt --author me",
        "x app/home/views.py https://a.test/home/page /rootfs/a /homework/b http://a.test:80/a@b",
        "env TOKENIZERS_PARALLELISM=false x --qvist-mode qvistly",
    ],
)
def test_ordinary_commands_are_left_alone(line):
    assert command(line) == line
    assert redact_text(line) == line


@pytest.mark.parametrize("login", ["root", "user", "torch", "train", "test", "al"])
def test_a_login_that_is_an_ordinary_word_mangles_nothing(machine, login):
    machine(login, "localhost", "/")
    text = f"python -m torch.distributed.run /opt/{login}/train.py: the root module of user code, al test, localhost"
    assert redact_text(text) == text


def test_every_part_of_a_run_is_covered_and_functions_keep_their_identity():
    matched_on = (Frame("qvist.forward", "qvist/model.py", 3, "library"), Frame("qvist::op", origin="operator"))
    run = redact(
        Run(
            "capture",
            1,
            frames=(*matched_on, Frame("f", "/scratch/qvist/qvist.py"), Frame("python /home/x/a.py --token abc")),
            settings={"env.TMPDIR": "/home/other/tmp", "logger.api_key": "abc", "tokenizer.pad_token": "[PAD]", "n": 2},
            notices=(Notice("x", "Rank 1 on orca7 stopped."),),
        )
    )
    assert run.frames == (*matched_on, Frame("f", "/scratch/USER/qvist.py"), Frame("python ~/a.py --token REDACTED"))
    assert list(run.settings.values()) == ["~/tmp", "REDACTED", "[PAD]", 2]
    assert run.notices == (Notice("x", "Rank 1 on HOST stopped."),)


@pytest.mark.parametrize(
    "words",
    [
        *("--user bob:hunter2", "-u bob:hunter2", "--proxy-user=bob:hunter2", "--opts password hunter2"),
        *("--opts lr 3 DB.API_KEY hunter2", r"--password=abc\&hunter2", "--password='abc;'\"hunter2\""),
    ],
)
def test_a_secret_is_caught_in_arguments_and_in_a_line_for_the_shell(words):
    for line in (f"x {words} --lr 3", shlex.join(["sh", "-c", f"x {words} --lr 3 | cat"])):
        assert ("hunter2" in command(line), "abc" in command(line), "--lr 3" in command(line)) == (False, False, True)


def test_a_commands_secret_is_hidden_wherever_it_turns_up(monkeypatch):
    monkeypatch.setattr("tracediff.model.redact._known", set())
    monkeypatch.setenv("SERVICE_TOKEN", "from-env-1")
    remember_secrets(["run", "python x.py --db-password 'made up&word' --key latency", "--user", "bob:swordfish9"])
    message = "Refused made up&word, swordfish9 and from-env-1 for latency"
    assert redact(message) == "Refused REDACTED, REDACTED and REDACTED for latency"


def test_a_field_that_is_added_later_is_cleaned_and_sentences_are_left_alone():
    @dataclass(frozen=True)
    class Later:
        notes: dict[str, tuple[str, ...]]
        patch: str = ""

    sentences = ("Cannot read token.json: No such file", "The pass: sorted(key=len) in qvist/model.py, by qvist.run")
    given = Later({"/scratch/qvist/a": (*sentences, "Undid `--hf-token abc`")}, "-    password = 'a'\n+    key = 'b'")
    assert redact(given) == Later(
        {"/scratch/USER/a": (*sentences, "Undid `--hf-token REDACTED`")}, "-    password = 'REDACTED'\n+    key = 'b'"
    )


@pytest.mark.parametrize(
    "source",
    [
        *('password = "hunter2"', "connect(api_key='hunter2hunter2hunter2')", 'API_KEY: str = b"hunter2"'),
        *('{"token": "hunter2"}', 'os.environ["HF_TOKEN"] = "hunter2"', 'os.getenv("DB_PASSWORD", "hunter2")'),
        *('secret = (\n    """hunter2\nhunter2"""\n)', "# password: hunter2", 'open("/home/hunter2/a")'),
        *('url = f"db://bob:hunter2@{host}"', f'use("ghp_{"hunter2" * 5}")', 'run("x --password hunter2")'),
        'pem = """-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----"""',
    ],
)
def test_source_loses_its_secrets_and_keeps_its_lines(source):
    cleaned = redact_source(f"{source}\nlast = 1")
    assert ("hunter2" in cleaned, ast.parse(cleaned).body[-1].lineno) == (False, source.count("\n") + 2)


def test_ordinary_source_is_left_alone():
    source = 'sorted(a, key=len); key = "input_ids"; token = "<s>"; f(pad_token="PAD", password=given); ["token", "b"]'
    assert redact_source(source) == source


def test_cleaned_source_still_parses():
    rng = random.Random(0)
    parts = ["password", "--token ", "=", ": ", "'", '"', "\\", "\n", "{a}", "x:y@z", "/home/a", "://", " ", "abc", "#"]
    for _ in range(3000):
        text = "".join(rng.choices(parts, k=rng.randint(1, 7)))
        source = f"{rng.choice(['secret', 'name'])} = {rng.choice(['', 'b'])}{text!r}\nlast = 1"
        assert ast.parse(redact_source(source)).body[-1].lineno == 2, source
