"""OpenTelemetry spans and metrics, derived from the journal. Imported only if asked for."""
