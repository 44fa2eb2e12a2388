import pytest
from postgres_server import shared_server
from services import ServedSite, issue
from sites import Site
from support import cli


@pytest.fixture(params=["sqlite", "postgres", "served-sqlite"])
def site(request, tmp_path):
    log = shared_server(request.config).url() if request.param.endswith("postgres") else None
    site = (ServedSite if request.param.startswith("served") else Site)(tmp_path, log)
    yield site
    site.close()


@pytest.fixture
def command(site):
    """Runs a command on the site's log, as an operator."""
    env = {}

    def command(*arguments, **options):
        if not env and isinstance(site, ServedSite):
            site._serve()
            token = issue(site, "operator", name="olga")
            env.update(WAL_GATEWAY_LOG=site._url, WAL_GATEWAY_TOKEN=token)
        elif not env:
            env.update(WAL_GATEWAY_LOG=str(site.log), WAL_GATEWAY_KEYS=str(site.keys or ""))
        return cli(*arguments, env=env, cwd=site.folder, **options)

    return command
