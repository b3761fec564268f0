"""`tksg serve`: a warm model behind a DICOM receiver, a watched folder and an HTTP API."""
