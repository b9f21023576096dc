import stat
from dataclasses import replace

import pytest

import fedelm_sites
from commands import PATIENCE, until
from fedelm.errors import InputError
from fedelm_sites.engines.certificates import pem
from fedelm_sites.engines.flight import calls, coordinator, enrolment
from fedelm_sites.engines.flight.enrolment import Authority, Credentials
from fedelm_sites.engines.flight.link import LinkError
from federations import blobs
from hosted import Heard, config_of

POLL = calls.Poll(None, 0)


@pytest.fixture
def running(loop):
    """A coordinator whose one place site a has taken."""
    loop.a = loop.enrol("a")
    loop.site(loop.a)
    with loop.coordinator(1):
        yield loop


def issued_long_ago(loop, name):
    credentials = enrolment._issue(
        name, Credentials.read(loop.folder / "authority/authority.pem", "authority"), -1
    )
    (loop.folder / "old.enrolment").write_bytes(credentials.as_file("enrolment"))
    return credentials


def test_keys_are_for_their_owner_alone_and_a_sites_is_not_kept(loop):
    credentials = loop.enrol("São José")
    for secret in ("São José.enrolment", "authority/authority.pem"):
        assert stat.S_IMODE((loop.folder / secret).stat().st_mode) == 0o600
    assert loop.authority.sites == [credentials.name] == ["São José"]
    assert all(
        credentials.key_pem not in path.read_bytes() for path in loop.folder.glob("authority/**/*.pem")
    )


def test_a_file_still_works_after_an_editor_has_saved_it(loop):
    credentials, path = loop.enrol("a"), loop.folder / "a.enrolment"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert Credentials.read(path, "enrolment").certificate == credentials.certificate


def test_a_wrong_or_damaged_file_is_named(loop):
    loop.enrol("a")
    text, path = (loop.folder / "a.enrolment").read_text(), loop.folder / "bad"
    others = (loop.folder / "authority/authority.pem").read_text()
    for content, cause in [
        *((content, "damaged") for content in ("", text[:-300], others, "age,sex\n1,2\n")),
        (text.replace("version 1", "version 2"), "newer fedelm"),
    ]:
        path.write_text(content)
        with pytest.raises(InputError, match=cause):
            Credentials.read(path, "enrolment")


@pytest.mark.parametrize("name", ["", "../a", "a/b", ".a", "a\n", "x" * 65])
def test_a_name_cannot_leave_the_folder_or_the_certificate(loop, name):
    with pytest.raises(InputError, match="A site's name"):
        loop.authority.enrol(name, loop.folder / "out")


def test_enrolling_loses_nothing_by_accident(loop):
    loop.enrol("a")
    with pytest.raises(InputError, match="replace=True"):
        loop.enrol("a")
    with pytest.raises(InputError, match="exists"):
        loop.authority.enrol("b", loop.folder / "a.enrolment")
    with pytest.raises(InputError, match="These are: a"):
        loop.authority.revoke("b")
    assert loop.authority.sites == ["a"]


def test_the_coordinator_does_not_wait_for_sites_that_cannot_come(loop):
    options = {"target": "y", "engine": "flight", "address": loop.address, "sites": 3}
    with pytest.raises(InputError, match="No site is enrolled"):
        fedelm_sites.train(authority=loop.folder / "elsewhere", **options)
    loop.enrol("a")
    with pytest.raises(InputError, match="holds 1 with a current certificate"):
        fedelm_sites.train(authority=loop.folder / "authority", **options)


def test_a_sites_name_is_its_certificates(loop, monkeypatch):
    monkeypatch.chdir(loop.folder)
    loop.enrol("Lakeside")
    data = config_of(loop.folder, "export", blobs()).data
    where = {"engine": "flight", "address": loop.address, "enrolment": loop.folder / "Lakeside.enrolment"}
    site = loop.threads.submit(fedelm_sites.serve, data, name="Hilltop", once=True, observer=Heard(), **where)
    with loop.coordinator(1) as connection:
        ((_, fault),) = connection.arrivals(b"")
        assert connection.sites == ["Lakeside"] and b"malformed" in fault
    site.result(PATIENCE)


def test_a_revoked_or_replaced_certificate_is_refused_as_unknown(running):
    revoked, replaced = running.enrol("b"), running.enrol("c")
    running.authority.revoke("b")
    successor = running.enrol("c", replace=True)
    for credentials in (revoked, replaced):
        with pytest.raises(InputError, match="certificate is unknown"):
            running.site(credentials).result(PATIENCE)
        running.says(f"Refused site {credentials.name}: its certificate is unknown")
    assert running.link(successor).call(POLL) == calls.Nothing(seated=False)


def test_a_foreign_certificate_is_refused(running):
    foreign = Authority(running.folder / "other", create=True).enrol("a", running.folder / "foreign")
    with pytest.raises(InputError, match="is foreign to the coordinator"):
        running.site(foreign).result(PATIENCE)
    # Even a site that chooses to trust this coordinator does not get past its TLS.
    with pytest.raises(LinkError):
        running.link(replace(foreign, authority=running.a.authority)).call(POLL)


def test_an_expired_certificate_is_refused(running):
    old = issued_long_ago(running, "b")
    (running.folder / "authority/sites/b.pem").write_bytes(pem(old.certificate))
    with pytest.raises(InputError, match="site b expired on"):
        running.site(old).result(PATIENCE)
    data, where = running.folder / "b.csv", {"engine": "flight", "address": running.address}
    with pytest.raises(InputError, match="site b expired on"):
        fedelm_sites.serve(data, enrolment=running.folder / "old.enrolment", **where)
    assert running.authority.sites == ["a"]


def test_a_site_cannot_pose_as_the_coordinator(loop, monkeypatch):
    impostor, site = loop.enrol(enrolment.COORDINATOR_NAME), loop.enrol("a")
    monkeypatch.setattr(loop.authority, "coordinator", lambda: impostor)
    handler = coordinator.CallHandler(loop.authority, None, Heard())
    with coordinator.Server(loop.address, handler), pytest.raises(InputError, match="foreign"):
        loop.link(site).call(POLL)


def test_a_second_process_with_one_certificate_is_refused(running):
    with pytest.raises(InputError, match="a site of that name is there already"):
        running.site(running.a).result(PATIENCE)


def test_a_site_beyond_the_count_is_told_to_wait(running):
    heard = Heard()
    running.site(running.enrol("b"), observer=heard)
    until(lambda: "no place for this site" in heard.text, lambda: heard.text)


def test_a_port_in_use_is_named(running):
    with pytest.raises(InputError, match="already in use"), running.coordinator(1):
        pass
