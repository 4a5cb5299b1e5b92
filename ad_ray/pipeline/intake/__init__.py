"""From a source's files to audited people and cached pixels."""
