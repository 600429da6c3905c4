"""The frozen records that the other packages pass around."""
