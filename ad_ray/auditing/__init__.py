"""From a source's files to audited subjects and cached pixels."""
