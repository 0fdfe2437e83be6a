"""Which release this is. A supervisor and its spawners must hold the same one."""

VERSION = "0.2.0"
