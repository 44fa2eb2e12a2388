import pytest
from services import ServedSite, issue
from support import cli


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
