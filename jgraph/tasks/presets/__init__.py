"""Named settings for each task. They never choose the data, the layout or the devices."""
