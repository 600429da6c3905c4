import pytest

from ortwatch.agent import variables
from ortwatch.secrets.forms import is_harmless, redact, redact_credentials, redact_words


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:hunter2@db/history",
        "pip:onnxruntime --index-url https://me:p@hunter2@index.example/simple",
        "exec:docker exec -i -e DB_PASS=hunter2 app python",
        "exec:env MYSQL_PWD='a hunter2' LICENSE_KEY=hunter2 HF_TOKEN=hunter2 python",
        "exec:kubectl --token hunter2 exec -i pod -- python",
        "exec:sshpass -p hunter2 ssh gpu python",
        "exec:tunnel hunter2 'a hunter2' a&hunter2 hunter2== --login=hunter2 -phunter2 -p hunter2 python",
        "exec:ssh -T gpu /opt/tunnel -p hunter2 python",
        "exec:srun --pty tunnel -p hunter2 --partition=hunter2 python",
        "exec:kubectl exec -i pod -- tunnel -n hunter2 python",
        "exec:docker run --rm -i app tunnel hunter2 -e hunter2 python",
        "exec:sh -c 'mysql -phunter2; hunter2 && exec python'",
        "postgresql://me:hunter2 hunter2@db/history",
        "postgresql://me@db/history?password=hunter2&sslmode=require",
        "host=db.example password = hunter2 user=ortwatch",
        "pip:onnxruntime --index-url https://hunter2@index.example/simple",
        "pip:onnxruntime --find-links https://index.example/?sig=hunter2&expires=soon",
        "exec:env 'DB_PASSWORD=hunter2 hunter2' PGPASS=hunter2&hunter2 PASS=hunter2 python",
        'exec:podman run --creds me:hunter2 "--env=TOKEN=hunter2 hunter2" app python',
        "exec:tunnel -H 'Authorization: Bearer hunter2' --password 'a hunter2' python",
        "exec:tunnel -H 'X-Api-Key: hunter2' --header 'X-Tenant: a hunter2' -H PRIVATE-TOKEN:hunter2 python",
        'exec:tunnel -H "PRIVATE-TOKEN: hunter2" -H "Cookie: a=hunter2; b=hunter2" python',
        "a label with PRIVATE-TOKEN: hunter2 and x-api-key: hunter2 inside",
        "exec:tunnel -u me:hunter2 -ume:hunter2 --user=me:hunter2 --proxy-user 'me:a hunter2' python",
        "exec:tunnel --key hunter2 --key=hunter2 --ssh-key 'a hunter2' python",
        """exec:tunnel -d '{"user": "me", "password": "a \\" hunter2", "apiKey":"hunter2"}' python""",
        r'exec:tunnel -d "{\"password\": \"a hunter2\"}" python',
        "a label with {'secret': 'a hunter2'} inside",
        "exec:env GITHUB_PAT=hunter2 COLOUR=hunter2 colour=hunter2 'SHADE=a hunter2' TINT=a'hunter2 hunter2' python",
        "exec:docker run -eCOLOUR=hunter2 --env=COLOUR=hunter2 --export=PATH=/bin,COLOUR=hunter2 app python",
        "exec:sh -c 'COLOUR=hunter2 exec python'",
        "exec:sh -c 'docker login -u me -p hunter2 && python'",
        "a label with GITHUB_PAT=hunter2 and COLOUR=hunter2 inside",
        "a label with ghp_hunter2hunter2hunter2hunter2 inside",
        "a trace:\n+ colour=a hunter2\n++ export SHADE='a\nhunter2'\n+ tint=hunter2\n+ curl hunter2\n+ exit 1",
    ],
)
def test_a_credential_is_hidden_and_the_rest_is_kept(text):
    assert "hunter2" not in redact(text)
    assert redact(redact(text)) == redact(text)
    assert redact(text)[:10] + redact(text)[-6:] == text[:10] + text[-6:]


@pytest.mark.parametrize(
    "text",
    [
        "docker:registry.example:5000/app@sha256:abc",
        "token_type_ids=0 max_tokens=8 bypass=1",
        "podman:localhost/face-auth:1.2",
        "pip:onnxruntime==1.22.0 PyYAML==6.0 TF>=2 pytest-cookie==1.0",
        "onnxruntime=1.22.0 ORT=1.22.0 branch=main COMMIT=0a1b2c3d4e5f",
        "exec:env PATH=/opt/bin:$PATH OMP_NUM_THREADS=4 MODEL_DIR=/models DEBUG=1 python",
        "exec:docker run -i -u 1000:1000 --user=0:0 app python -u",
        "exec:ssh -p 2222 -o BatchMode=yes me@gpu-7 docker exec -i app /opt/venv/bin/python",
        "exec:srun -p gpu --gres=gpu:1 apptainer exec --nv app.sif python3",
        "exec:sh -c '. /opt/env.sh && exec python3'",
        "exec:kubectl -n prod exec -i job/ortwatch -c image -- /ortwatch/python/bin/python3 -I",
        "exec:podman run --rm -it --gpus all -v /data:/data team/app:nightly conda run -n serve python3.11",
        'exec:env CUDA_VISIBLE_DEVICES="0,1" uv run --with onnxruntime==1.16.3 python',
        "CUDNN failure 4: CUDNN_STATUS_INTERNAL_ERROR ; GPU=0 ; hostname=box ; Missing key: shape",
    ],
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


def test_an_engines_variable_is_hidden_whatever_its_name():
    words = ["--env=colour=a b", "-e", "SHADE=a b", "-eTINT=a b", "--env=OMP_NUM_THREADS=4", "--env=NAME"]
    assert redact_words(words) == ["--env=colour=***", "-e", "SHADE=***", "-eTINT=***", *words[-2:]]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("exec:env HF_TOKEN='a b' MODE=quick python3", "exec:env HF_TOKEN=*** MODE=quick python3"),
        ("exec:sh -c 'env MODE=quick TOKEN=a'", "exec:sh -c 'env MODE=quick TOKEN=***"),
        ("exec:env 'TOKEN=a b' URL=https://me:a@host python3", "exec:env 'TOKEN=***' URL=https://me:***@host python3"),
        ("exec:tunnel -H 'Authorization: Bearer a' python3", "exec:tunnel -H 'Authorization: Bearer ***' python3"),
    ],
)
def test_a_track_that_the_first_release_named_has_the_same_redacted_name(typed, stored):
    assert (redact(stored), redact_credentials(stored)) == (redact(typed), redact_credentials(typed))


def test_the_variables_that_a_run_records_are_harmless():
    names = [*variables.NAMES, *(f"{prefix}SETTING" for prefix in variables.PREFIXES)]
    assert [name for name in names if not is_harmless(name, "some value")] == []
