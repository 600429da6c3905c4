import pytest

from ortwatch.records.secrets import redact


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:hunter2@db/history",
        "pip:onnxruntime --index-url https://me:p@hunter2@index.example/simple",
        "exec:docker exec -i -e DB_PASS=hunter2 app python",
        "exec:env MYSQL_PWD='a hunter2' LICENSE_KEY=hunter2 HF_TOKEN=hunter2 python",
        "exec:kubectl --token hunter2 exec -i pod -- python",
        "exec:sshpass -p hunter2 ssh gpu python",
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
