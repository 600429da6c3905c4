"""A baseline's image is kept, and found again by nothing but its id, our tag or its digest."""

import secrets
from dataclasses import replace

import pytest

from ortwatch.compare.keeping import keep_baselines
from ortwatch.db.database import Database
from ortwatch.db.decisions import accept_run
from ortwatch.db.writes import save_run
from ortwatch.records.environment import Build, Image
from ortwatch.records.request import TargetOptions, silent
from ortwatch.targets.container.engine import Engine
from ortwatch.targets.container.image import Puller
from ortwatch.targets.container.stored_image import inspect, keep_images, our_tags, parse
from ortwatch.targets.kinds import parse_target
from tests.support.cache import output_of
from tests.support.records import a_result, a_run

PODMAN = Engine("podman")


@pytest.fixture
def scope():
    return secrets.token_hex(4)


@pytest.fixture
def name(scope):
    return f"localhost/ortwatch-tests/{scope}"


def build_of(image):
    return Build(inspect(PODMAN, image).build_id, image=Image("app", image))


def with_image(build, **fields):
    return replace(build, image=replace(build.image, **fields))


def earlier(name, build, **options):
    return parse_target(f"podman:{name}", TargetOptions(**options)).earlier(build)


def tagged(scope):
    return {inspect(PODMAN, tag).id for tag in our_tags(PODMAN) if f":{scope}-" in tag}


def test_an_earlier_build_starts_with_this_runs_options(start, new_image, ort_image, name):
    build = build_of(new_image(name, ort_image))
    new_image(name)
    started = start(earlier(name, build, engine_args=("--env=OMP_NUM_THREADS=5",)))
    assert started.target.build_id == build.id
    assert started.environment.variables["OMP_NUM_THREADS"] == "5"


def test_an_id_that_holds_another_build_is_refused(new_image, name):
    first, second = build_of(new_image(name)), build_of(new_image(name))
    assert earlier(name, replace(first, image=second.image)) is None


def test_a_name_or_flag_from_the_history_is_never_used(new_image, name):
    build = build_of(new_image(name))
    for text in (name, "--help"):
        assert earlier(name, with_image(build, id=text, name=text, digest=text)) is None


def test_our_tag_finds_a_build_whose_id_has_changed(new_image, name, scope):
    build = build_of(new_image(name))
    keep_images("podman", scope, [build])
    assert earlier(name, with_image(build, id="sha256:" + "0" * 64)).name == f"podman:{build.image.id}"


def test_a_host_that_lacks_the_image_pulls_it_only_from_the_targets_repository(registry, new_image, podman):
    name = f"{registry}/app"
    build = build_of(new_image(name))
    output_of(podman, "push", name)
    output_of(podman, "rmi", name)
    build = with_image(build, digest=Puller(PODMAN, None, None).resolve(parse(name), silent).digest)
    output_of(podman, "rmi", build.image.id)
    assert earlier(name, build, pull="never") is None
    assert earlier(f"{registry}/other", build) is None
    assert earlier(f"localhost/{registry.replace(':', '-')}/app", build) is None
    assert earlier(name, build).name == f"podman:{build.image.id}"


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_only_the_current_baselines_stay_tagged(engine, docker_client, new_image, name, scope):
    nameless, named, shared = (build_of(new_image(tag)) for tag in (name, f"{name}:named", f"{name}:shared"))
    missing = Build("sha256:" + "1" * 64, image=Image("app", "sha256:" + "1" * 64))
    keep_images(engine, scope, [nameless, named, shared, missing, Build("sha256:" + "2" * 64)])
    keep_images(engine, f"{scope}f", [shared])
    assert tagged(scope) == {each.image.id for each in (nameless, named, shared)}

    current = build_of(new_image(name))
    keep_images(engine, scope, [current])
    assert (tagged(scope), tagged(f"{scope}f")) == ({current.image.id}, {shared.image.id})
    assert inspect(PODMAN, f"{name}:named").id == named.image.id
    assert inspect(PODMAN, nameless.image.id) is None


def test_other_targets_have_no_earlier_build():
    assert parse_target("local", TargetOptions()).earlier(Build("sha256:" + "1" * 64)) is None


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_an_image_that_only_this_host_has_is_pinned_under_the_cap_while_it_is_a_baseline(
    engine, docker_client, new_image, name, keeping, monkeypatch
):
    database = Database(None)
    first, second = builds = [build_of(new_image(f"{name}:{tag}")) for tag in "ab"]

    def pinned_after_accepting(build):
        run = save_run(database, a_run(a_result(), build=build, target=f"{engine}:{name}"))
        accept_run(database, run, (), False, None)
        codes = [finding.code for finding in keep_baselines(database, run, None, release=True)]
        names = PODMAN.lines("ps", "--all", "--filter=label=ortwatch.baseline", "--format={{.Names}}")
        return [each for each in builds if any(name.endswith(each.id[7:]) for name in names)], codes

    assert pinned_after_accepting(first) == ([first], [])
    monkeypatch.setenv("ORTWATCH_KEEP_GB", "1e-9")
    assert pinned_after_accepting(second) == ([], ["baseline-unprotected"])
    (receipt := inspect(PODMAN, second.image.id).receipt).parent.mkdir()
    receipt.touch()
    assert pinned_after_accepting(with_image(second, digest=f"registry.example/app@{second.image.id}")) == ([], [])


def test_the_image_of_a_history_that_was_deleted_is_released_when_another_needs_the_room(
    new_image, name, keeping, monkeypatch, tmp_path
):
    builds = [build_of(new_image(f"{name}:{tag}")) for tag in "ab"]
    monkeypatch.setenv("ORTWATCH_KEEP_GB", str(1.5 * inspect(PODMAN, builds[0].image.id).size / 2**30))
    for job, build in enumerate(builds):
        database = Database(str(path := tmp_path / f"job-{job}.db"))
        run = save_run(database, a_run(a_result(), build=build, target=f"podman:{name}"))
        assert keep_baselines(database, run, None, release=True) == []
        path.unlink()
    names = PODMAN.lines("ps", "--all", "--filter=label=ortwatch.baseline", "--format={{.Names}}")
    pins = [[name for name in names if name.endswith(build.id[7:])] for build in builds]
    PODMAN.ask("rm", *pins[1])
    assert list(map(len, pins)) == [0, 1]
