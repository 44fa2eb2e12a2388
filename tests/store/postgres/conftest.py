import pytest
from postgres_server import PASSWORD


@pytest.fixture
def name(log_name):
    return log_name


@pytest.fixture
def role(postgres, name):
    postgres.sql(f"CREATE ROLE role_{name} LOGIN PASSWORD '{PASSWORD}'")
    return f"role_{name}"


@pytest.fixture
def payer(site):
    def payer(gateway, then=lambda: None):
        @gateway.tool("pay", key="{order}")
        def pay(order):
            site.ledger.add(order)
            then()
            return f"paid {order}"

        return pay

    return payer
