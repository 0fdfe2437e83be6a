"""What users declare and submit: ``@actor``, ``@tool``, targets and inputs."""
