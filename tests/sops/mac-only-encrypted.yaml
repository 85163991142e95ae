apiVersion: v1
kind: Secret
metadata:
    name: database # A comment in the clear.
    namespace: default
immutable: false
stringData:
    #ENC[AES256_GCM,data:nYNIEUDnVGY8dWkpFIrFEA0Vhgs=,iv:EIoHCbm+5fPJoerWHfi7VlqTFiq1hQOZdqxarLdckFg=,tag:9tAoI7uJ/QZYzgOmIJCo4w==,type:comment]
    password: ENC[AES256_GCM,data:oshrnWldgJJz3GygSFGQ5SVIcRDRrQcSQG+mzg==,iv:zLdB7dJOeGN5VRo2W5JAlHF2H4HBYObAm4Qt6Hn1gi8=,tag:qL/m6To+emp4wjJ1D6GKuA==,type:str]
    greeting: ENC[AES256_GCM,data:Gz1ToqhBdbC3/wTJeGfAFPX3CVM=,iv:qynp+W1NYuK6HyLF7Iq0c5kd2ncjgs01C/HmwxgnQw4=,tag:G+XUxYoM5Vmj3xqTev7/zw==,type:str]
    certificate: ENC[AES256_GCM,data:5x7FNsy7xbVbEmq1uih23mXMNdYbE7LLf5qWYHHYMqOOiwK+zvCQZkDlZMYaCHwARQ==,iv:bWsO3HzmH01jnRMRsouMG9J0fbMAdtyyWPnB7uXSk8Y=,tag:atWkK7zekjlePxB58i6pvQ==,type:str]
    windows: ENC[AES256_GCM,data:UaWweaZIN8dvSg==,iv:/jfSOV9BeWbN05o0LovY9J3Jqabz7LAvb4LtHKzgBjY=,tag:FNIRJ+9thCV5baXX5An1Ug==,type:str]
    empty: ""
    'key: with colon': ENC[AES256_GCM,data:+7X0qA==,iv:K0fySsjuUlWs9WsU78SskrKK8PCN+YV3cBs1oaxZWYU=,tag:+6djpYzXlqkhEO6zhp+Ghg==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSByeXBDNnl2cUFKbU5aTnBi
            VHpSN0RRbHJwSldwallqbElvTUxucWR5YVcwCk02U0ZpeXJpZ0d3aTkraWtmWXhk
            Wkd4TEdXWTQ0dDdrQzloVUpQcEM1dWMKLS0tIGNyRHJyVHR4UnRoWS9pZmxVYmF2
            bndLekpLdUQ3MVNQbkdKVVNxZXFaMWcK8JXN/5uvnRZ7wgAC5cBWQz93OdKGffmA
            ytPKh1GRkZLbp3RCKmJGDj+wWOk++wb/wgl52a//KWF2n1hUOmt/jA==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:J4gQREfjIbjsNmVmNjinLETdJ04uyyOBEHguVbWhn4w/XOZZb5Byu2aJNqUBmiZJKjz2ydJ9K4oNWMk5XKUz4souMq9FipZPpVXBrfAnVDWk3lamNjSEiC0ObH5cUwo5qsJVldGt2yvY3zyCbgUtSoSOqkPp27AM5sVJ65iGRqg=,iv:oFZdFuUtmVa8iJ5c2FQ0D1yKkcFUmh21foJPsPAAaTo=,tag:a6u3jE+Tk6Qe6BNTOgWlFA==,type:str]
    mac_only_encrypted: true
    version: 3.13.1
---
# A document with nothing in it.
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSByeXBDNnl2cUFKbU5aTnBi
            VHpSN0RRbHJwSldwallqbElvTUxucWR5YVcwCk02U0ZpeXJpZ0d3aTkraWtmWXhk
            Wkd4TEdXWTQ0dDdrQzloVUpQcEM1dWMKLS0tIGNyRHJyVHR4UnRoWS9pZmxVYmF2
            bndLekpLdUQ3MVNQbkdKVVNxZXFaMWcK8JXN/5uvnRZ7wgAC5cBWQz93OdKGffmA
            ytPKh1GRkZLbp3RCKmJGDj+wWOk++wb/wgl52a//KWF2n1hUOmt/jA==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:J4gQREfjIbjsNmVmNjinLETdJ04uyyOBEHguVbWhn4w/XOZZb5Byu2aJNqUBmiZJKjz2ydJ9K4oNWMk5XKUz4souMq9FipZPpVXBrfAnVDWk3lamNjSEiC0ObH5cUwo5qsJVldGt2yvY3zyCbgUtSoSOqkPp27AM5sVJ65iGRqg=,iv:oFZdFuUtmVa8iJ5c2FQ0D1yKkcFUmh21foJPsPAAaTo=,tag:a6u3jE+Tk6Qe6BNTOgWlFA==,type:str]
    mac_only_encrypted: true
    version: 3.13.1
---
apiVersion: example.com/v1
kind: Everything
metadata:
    name: types
spec:
    values:
        - text
        - "yes"
        - "12"
        - 12
        - -9007199254740
        - 0.25
        - 1.5e-07
        - true
        - false
        - null
        - ""
        - 2024-01-02T03:04:05Z
        - é
    nothing:
        list: []
        map: {}
    note_unencrypted: in the clear by default
data:
    list:
        - ENC[AES256_GCM,data:IMpS8uuKPkeHZcQSIcupU0bncQms,iv:tQaD22Fu68X4SyQ/sIz1dSxB7DTcUJDiKx+n8xDVzkc=,tag:79e9nmqKW2+bh3rojLw0Lg==,type:comment]
        - ENC[AES256_GCM,data:Vq28Jl8=,iv:bylpav63QPGicHvNAn+4X9JQPhUOnLzFuh4hFJRSROg=,tag:DwqOWJoDLNgDU7oLnll9Xw==,type:str]
        - ENC[AES256_GCM,data:2SVSFiX4yDDHLHy4juYLZg==,iv:GCqu0ZhEKzVVctbzZoMoEXUDzK19Jy0Jqxs4nLRAkRs=,tag:gG7za5YxF5WAdePIGCGTgg==,type:comment]
        - - ENC[AES256_GCM,data:7/BLL2D3,iv:R6TttXNmNjsNhi8brnoDxa+d90hRs+zcZPGGVL/n75I=,tag:bziAUgGTx2pixuzpn+JwQA==,type:str]
          - deep: ENC[AES256_GCM,data:GQ==,iv:+6ufz/FKDQ0VX3PjVasBpyrBMyM3Fnuq7DmLj1XwcLc=,tag:L4Qfziz0wQaNYSqIZqmkUg==,type:int]
        - name: ENC[AES256_GCM,data:PziiMew=,iv:fqFJFzWFgv29KztYLITogRE/+d7YyoblTw4/ku5lUXI=,tag:XJT2O5C2WpOdZV/9npz0zA==,type:str]
    merged:
        own: ENC[AES256_GCM,data:DQ==,iv:1SijRlpWyPgTOOixduN64e7zLx3No/n2Px7vFM5dV6Y=,tag:7mxXdlCEWzBA9LIjusL2GA==,type:int]
        !!merge <<:
            values:
                - ENC[AES256_GCM,data:k/Yc3g==,iv:yoDK+JAeLsAKtPum5hqalQ3ttVZkJPJARH+nvwp6iyc=,tag:i8adntWulexgm3M6zKjclg==,type:str]
                - ENC[AES256_GCM,data:+SaB,iv:MTY+NxqAtfO0gzEKcof9NE3+SPwK3qazcqnc3mDolo4=,tag:1M942/a0OsMz7/SBr1wfrA==,type:str]
                - ENC[AES256_GCM,data:ZUM=,iv:qHccqjlTpqPWWnvpPQsawPLEOPCrQNmDJ6cCr6ntbXU=,tag:DqAzW81s3URhVkH7EYXOOg==,type:str]
                - ENC[AES256_GCM,data:NGg=,iv:k8FTM4GmT+piCTozrWb4Q1o9GgTGWUJnQU8pF2VEt3c=,tag:onEy3t+ikfd7KfoBEVlwBQ==,type:int]
                - ENC[AES256_GCM,data:gq9yZ7EixvqDPR2ggzE=,iv:skwrrNLvs6mwLv0RFqj8XD6DX0Ed9ZdaX5Ft4Dhy/uk=,tag:8zv1DK/HW7sfYpepmC9i8w==,type:int]
                - ENC[AES256_GCM,data:i7wOTQ==,iv:J07cSeie2E/eYX1KciT05vfqWLrWeOpeE5GvdAOc6JM=,tag:bQLpZWj+imBoi9W1uDnL2w==,type:float]
                - ENC[AES256_GCM,data:2PZ6AxMz1IhzHw==,iv:vmImf6Nl0b2E7M9J+s3XzaSB0iqNA1Z6wLBwGSCA5zY=,tag:RDpREQDVFnT+k126RTImJQ==,type:float]
                - ENC[AES256_GCM,data:swnfmg==,iv:85n4GEx6X2X7Pj+xtknDq62cIZBeVjZ7A/Vbw0oScqc=,tag:1BaYAI34UqQplCnIxnLnpA==,type:bool]
                - ENC[AES256_GCM,data:dk1qnfE=,iv:fLiWMT+3ZXuPek2Ig+SxocQ9yr/EImFIc2m9QoD6dBE=,tag:vz+TSx/UvBthwR9V21QNiQ==,type:bool]
                - null
                - ""
                - ENC[AES256_GCM,data:NOuz+4yC3J0aWJMAJPBnyPxf1AQ=,iv:R480G4pQUj2A+iOcwskWLbEIXn/GPe1zuZ24mDlEva0=,tag:7VR6H9I+4zwNzkEKZ+kv/g==,type:time]
                - ENC[AES256_GCM,data:kK0=,iv:a33rIVjaAiGgSf6Fzbl5o4E/0qCdxzql4Fe4aZ7M0y8=,tag:MaOvPBQwqUccPK35f6QAOg==,type:str]
            nothing:
                list: []
                map: {}
            note_unencrypted: ENC[AES256_GCM,data:CFSTUwY5Slgd8/1ki8JZ0z1xWBhwKWA=,iv:l1x5oX1OsedNDUSWviMn9qIM7souCJYJBbIxUlRElAU=,tag:dxOSvjc3G03V2NrLNbGvPA==,type:str]
        nothing: ENC[AES256_GCM,data:IeGCEKgW1j0=,iv:pq25rS68HcHYBQli0tgol7pqNpwY5D7ni2gBazgd9Eg=,tag:0K/K2iH0WOIlU/eIHCqeQg==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSByeXBDNnl2cUFKbU5aTnBi
            VHpSN0RRbHJwSldwallqbElvTUxucWR5YVcwCk02U0ZpeXJpZ0d3aTkraWtmWXhk
            Wkd4TEdXWTQ0dDdrQzloVUpQcEM1dWMKLS0tIGNyRHJyVHR4UnRoWS9pZmxVYmF2
            bndLekpLdUQ3MVNQbkdKVVNxZXFaMWcK8JXN/5uvnRZ7wgAC5cBWQz93OdKGffmA
            ytPKh1GRkZLbp3RCKmJGDj+wWOk++wb/wgl52a//KWF2n1hUOmt/jA==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:J4gQREfjIbjsNmVmNjinLETdJ04uyyOBEHguVbWhn4w/XOZZb5Byu2aJNqUBmiZJKjz2ydJ9K4oNWMk5XKUz4souMq9FipZPpVXBrfAnVDWk3lamNjSEiC0ObH5cUwo5qsJVldGt2yvY3zyCbgUtSoSOqkPp27AM5sVJ65iGRqg=,iv:oFZdFuUtmVa8iJ5c2FQ0D1yKkcFUmh21foJPsPAAaTo=,tag:a6u3jE+Tk6Qe6BNTOgWlFA==,type:str]
    mac_only_encrypted: true
    version: 3.13.1
