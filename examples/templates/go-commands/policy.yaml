description: Callers upload text files and run the named commands, and nothing else.
preset: locked
endpoints:
  files_upload_stream:
    enabled: true
    limits: {max_bytes: 100MiB}
    params: {allow_extensions: [.txt]}
