"""Archives, parquet and Hugging Face data sets, turned into plain folders."""
