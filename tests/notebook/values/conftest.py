from tests.notebook.context.conftest import bench, shell  # noqa: F401
