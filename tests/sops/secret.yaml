apiVersion: v1
kind: Secret
metadata:
    name: database
    namespace: default
stringData:
    password: ENC[AES256_GCM,data:HzwFL1fitvD/9ZLn1eZ3DrpPF6qth268BqrfEw==,iv:0vwrmu1t6OEgBRPzMlEAIvNzVDaWCT90W8N7ozDcMeA=,tag:+PpnqckcB13s3WmRfOe28A==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSA4aDBvSXcxOEpEWTJRVzFO
            cVg1QStpVVdCb0dUaFhvazJmNkx6Ykw2REhzCmUxdG85Nk0vbndZaWJXMExYZ2lV
            dFJBd2VJRTk4S0JGWnBtQjVaOSs2VnMKLS0tIEtsdkhNaHduSWdob09JMVYvM2tC
            WkFMSkZTS1FjbU5meG5xREtEQXVnSkkKM9ivdcKH57sW748TcstlGZIU12KVZ2OZ
            Aigpydexk7zP6XNAZ4gmReGLDgqsr2UkT0bj//inr4VaeNiNUaCH/A==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T21:29:29Z"
    mac: ENC[AES256_GCM,data:QARxT48yL7Nhn6/B8P+0Cy4FgiFF0rgEmn289FSYMLKflc/xatKWUKkwnjTDSvn4HRo43ArmlD1jPjHu23XxuOdLDXDUHzib+SJuCnXHw5MsdONDM08+ZXmOyGf2nOL1dUpKWrZ1MLLHlIZCVhmbKGrV9/rp5/JXidc05xX9QcM=,iv:hWrhjumHE1X9GdPuJ/2iQJJEPqNbtckbkQDslWWZS8Q=,tag:aJDzorESXbuSImaGdxmM7A==,type:str]
    version: 3.13.1
