"""The demo, YOLOv5, and the small DBNet and ALBEF of the case notebooks, with drawn samples."""
