"""Which scans are T1-weighted, and what the others are. Every command and upload comes here."""
