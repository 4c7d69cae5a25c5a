<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-kvlens-study">
    <comment>KV Lens study</comment>
    <icon name="kvlens"/>
    <glob pattern="*.kvstudy"/>
  </mime-type>
</mime-info>
