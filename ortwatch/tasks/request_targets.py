"""The targets that a request names. It starts nothing and opens no history, so a command can ask it first."""

from ortwatch.data.providers import provider_name
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request, TargetOptions
from ortwatch.records.secrets import redact
from ortwatch.targets.kinds import engine_of, parse_target
from ortwatch.targets.target import Target
from ortwatch.targets.trtexec import is_trtexec
from ortwatch.verdicts.trtexec_flags import check_flags


def targets_of(request: Request) -> list[Target]:
    """The flags for images go to whichever of the two is one. If neither is, the target refuses them."""
    texts = [request.target, *([] if request.against is None else [request.against])]
    if len(texts) > 1 and any(map(is_trtexec, texts)):
        message = "--against times two targets in turns, and trtexec can't take turns."
        raise InputError("bad-flag", message, "Run each by itself, or both with `ortwatch matrix`.")
    if request.trtexec_args and not is_trtexec(request.target):
        message = f"What follows -- is for trtexec: targets, and {redact(request.target)} is none."
        raise InputError("bad-flag", message, "Leave it out. Name models before the --.")
    check_flags(request.trtexec_args)
    images = [text for text in texts if engine_of(text)] or texts
    return [parse_target(text, request.options if text in images else TargetOptions()) for text in texts]


def refuse_what_trtexec_ignores(request: Request) -> None:
    """For a lone run, whose exit 0 would say that they had been tried. In a matrix they are for the other targets."""
    if not is_trtexec(request.target):
        return
    providers = {provider_name(name, "--provider") for names in request.providers for name in names.split(",")}
    if request.threads or providers - {"tensorrt"}:
        message = f"{'--threads' if request.threads else '--provider'} is for ONNX Runtime, which trtexec doesn't use."
        raise InputError("bad-flag", message, "Leave it out.")
