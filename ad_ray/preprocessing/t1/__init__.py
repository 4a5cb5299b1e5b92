"""From a raw T1 scan to a brain in a template's space. `chain.py` lists the steps."""
