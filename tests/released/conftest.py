from tests.batch.conftest import forget, oracle, shout  # noqa: F401
