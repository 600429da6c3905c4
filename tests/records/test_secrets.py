import pytest

from ortwatch.records.secrets import redact, redact_words, secrets_in


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:hunter2@db/history",
        "pip:onnxruntime --index-url https://me:p@hunter2@index.example/simple",
        "exec:docker exec -i -e DB_PASS=hunter2 app python",
        "exec:env MYSQL_PWD='a hunter2' LICENSE_KEY=hunter2 HF_TOKEN=hunter2 python",
        "exec:kubectl --token hunter2 exec -i pod -- python",
        "exec:sshpass -p hunter2 ssh gpu python",
        "postgresql://me:hunter2 hunter2@db/history",
        "postgresql://me@db/history?password=hunter2&sslmode=require",
        "host=db.example password = hunter2 user=ortwatch",
        "pip:onnxruntime --index-url https://hunter2@index.example/simple",
        "pip:onnxruntime --find-links https://index.example/?sig=hunter2&expires=soon",
        "exec:env 'DB_PASSWORD=hunter2 hunter2' PGPASS=hunter2&hunter2 PASS=hunter2 python",
        'exec:podman run --creds me:hunter2 "--env=TOKEN=hunter2 hunter2" app python',
        "exec:tunnel -H 'Authorization: Bearer hunter2' --password 'a hunter2' python",
    ],
)
def test_a_credential_is_hidden_and_the_rest_is_kept(text):
    assert "hunter2" not in redact(text)
    assert redact(text)[:10] + redact(text)[-6:] == text[:10] + text[-6:]


@pytest.mark.parametrize(
    "text", ["docker:registry.example:5000/app@sha256:abc", "token_type_ids=0 max_tokens=8 bypass=1"]
)
def test_what_only_looks_like_one_is_left_alone(text):
    assert redact(text) == text


def test_an_arguments_secret_goes_on_to_its_end_or_is_the_next_argument():
    words = ["--env=TOKEN=a b", "-e", "DB_PASS=a b", "--creds", "me:a", "--password a b", "--memory=2g"]
    assert redact_words(words) == [
        "--env=TOKEN=***",
        "-e",
        "DB_PASS=***",
        "--creds",
        "***",
        "--password ***",
        words[-1],
    ]


def test_a_secret_that_a_program_repeats_bare_is_hidden_unless_it_is_an_ordinary_word():
    known = secrets_in(["TOKEN=hunter2", "--creds", "me:hunter3", "https://me:hunter%404@host", "PASSWORD=python"])
    assert redact("python refused hunter2, me:hunter3 and hunter@4", known) == "python refused ***, *** and ***"
