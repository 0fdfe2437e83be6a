from tests.support.project import own_project, project, shared_project

__all__ = ["own_project", "project", "shared_project"]
