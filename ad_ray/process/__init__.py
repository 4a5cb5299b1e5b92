"""Jobs change their process, so each runs in one that belongs to ad_ray."""
