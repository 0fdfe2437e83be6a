from tests.cases.rig import own_rig, rig, shared_rig

__all__ = ["own_rig", "rig", "shared_rig"]
