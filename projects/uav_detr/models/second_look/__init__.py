"""SecondLook: a shallow proposal network over the frame, and a deep network on a crop around each proposal."""
