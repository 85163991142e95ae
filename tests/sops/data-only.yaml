apiVersion: v1
kind: Secret
metadata:
    name: database # A comment in the clear.
    namespace: default
immutable: false
stringData:
    #ENC[AES256_GCM,data:7eCW5Ix4M07En9yp2Ix6EVVvFQk=,iv:jqjYej5tZEJj4s8I0oozlXf5ijheyKZAp8LtA5aVwdE=,tag:sTC/zSrmil5ahki9blHkPw==,type:comment]
    password: ENC[AES256_GCM,data:Px0eCD+7S5hbQ08ePu4HBFZmmpQ8vYXBGvhv/w==,iv:RKcnq8cmi3UI00+79WSO+gx6RW8XS9RI/PpWtHav2eo=,tag:1HU7kNB9qSYgUWFSXVB3+Q==,type:str]
    greeting: ENC[AES256_GCM,data:tnFcrAlGHWfuObYEQkDWJwQ1i74=,iv:UtWrJ7sB3ErZiL+DstwQ1sPYKjGExHRSej/KzPLzxQE=,tag:43acomNltOzZA2oV2F8PIA==,type:str]
    certificate: ENC[AES256_GCM,data:rj7SFRStnQQypc+lx78n7IyDdZMR0ocQOUZICsEkxXyljeUjSgxfaWPCJhFID1UEyQ==,iv:OxLgQhrx37LsXqwHBUMDZht8WenLj2QSexvkm1+HyMM=,tag:3A9rwyRJzW8DXYb4WklzpQ==,type:str]
    windows: ENC[AES256_GCM,data:3Vs9/05J8aDG/g==,iv:DVFUnlUIp2Kc0v8AYmGJBb+zeEjVFpVftEYdIDoTcTw=,tag:lkqmc6YzbWZjyOQhvLSXfQ==,type:str]
    empty: ""
    'key: with colon': ENC[AES256_GCM,data:/Esw6w==,iv:Cd9EdEz+kDrKAy3a/5uujKiOoeEIWXM2wU0z4/In4m8=,tag:hoOdP+ydSgGBLRDUrCiyEA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBMWE9WOWt6Y3hSVC9IdEhr
            YWtxOEdhajhRTVZnUVd0L0lkMXN3UkdYdVQ4CldXMzRhTWpSREoxVktDazlMejl4
            SElwRG5Wa3lXMkdSeTlXZVFZTGhzcjgKLS0tIE5MWmlvS3paZlgwZHBZUFgvTXN2
            UkJEVDVsOWN0bjBPeXpYSndnQ1RxVzQKQPiDQH2gyUZyqvrgv8+9mRerQDFpXpeS
            kmML0KR1wAk1FfixeNz/z91Jm+e8iEPH8wtLPkNpTcaUWTyeN/ye1A==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:5bvQYaJUmqdHDyPtixMd3AvmQ2vdmbdqAvaPo1kHVGRDGu0aGityoDa4PLHaNebMu/ngnDNksfq/fZD5BkYkWYrQ5ObyzWNUqjOtyaCB9I/hZXp5YBXaRTuaHw3/V+eLT1r3tI/YyQdjPYS8vC+SeYYfaYpfTaxixje2DVhl2Uk=,iv:wiRg8RytRWSTzpcod7tZpfKq8rYy96Qx9BZLu14YpBo=,tag:fvsES8f1pZ6wK08mLseJ0A==,type:str]
    version: 3.13.1
---
# A document with nothing in it.
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBMWE9WOWt6Y3hSVC9IdEhr
            YWtxOEdhajhRTVZnUVd0L0lkMXN3UkdYdVQ4CldXMzRhTWpSREoxVktDazlMejl4
            SElwRG5Wa3lXMkdSeTlXZVFZTGhzcjgKLS0tIE5MWmlvS3paZlgwZHBZUFgvTXN2
            UkJEVDVsOWN0bjBPeXpYSndnQ1RxVzQKQPiDQH2gyUZyqvrgv8+9mRerQDFpXpeS
            kmML0KR1wAk1FfixeNz/z91Jm+e8iEPH8wtLPkNpTcaUWTyeN/ye1A==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:5bvQYaJUmqdHDyPtixMd3AvmQ2vdmbdqAvaPo1kHVGRDGu0aGityoDa4PLHaNebMu/ngnDNksfq/fZD5BkYkWYrQ5ObyzWNUqjOtyaCB9I/hZXp5YBXaRTuaHw3/V+eLT1r3tI/YyQdjPYS8vC+SeYYfaYpfTaxixje2DVhl2Uk=,iv:wiRg8RytRWSTzpcod7tZpfKq8rYy96Qx9BZLu14YpBo=,tag:fvsES8f1pZ6wK08mLseJ0A==,type:str]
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
        - ENC[AES256_GCM,data:RH3A36Mcd2mKOILPX/YQlraA1EoK,iv:P1DHieMlQJ0maiH2Zq5FLoI5Yth90zNZi2ybUUQJgTw=,tag:gD0+1Uecg7VJn139cINNIg==,type:comment]
        - ENC[AES256_GCM,data:DKRyGFU=,iv:1Ktp9FQeP0nV6W0ZUHfug9d2W8KIJm442Kzx2bDF7Lc=,tag:0dhaAZTGDEDxTD0ub5OSsQ==,type:str]
        - ENC[AES256_GCM,data:58PDbBuJmSg2ssDCbcjCMg==,iv:T3WN9IE8lS5umANm0jfFwNW0u8/ENIASccQdCf6tWT4=,tag:Kl5kvmv1X8toaA5zRT0Tag==,type:comment]
        - - ENC[AES256_GCM,data:I/Pz9kGy,iv:V0iJU/clDTSezSG5a5A11pY8U/vRuioF6s/cT2mA6R4=,tag:RlWvlPA5Xedmu1L2gU7v2g==,type:str]
          - deep: ENC[AES256_GCM,data:Kw==,iv:gD3x1KSrqvrPRkOQ7K2IIJr/tD66u5nH/Mh3VzBFw4Y=,tag:k6YQsGIVVUPLGrAj/kGhzw==,type:int]
        - name: ENC[AES256_GCM,data:kdcyuos=,iv:nlQ9ESKhOTzUtMtSQ656c+XX3snIUok/feEwVfsakSk=,tag:NMKju12AUkznEC8tM7GqCg==,type:str]
    merged:
        own: ENC[AES256_GCM,data:vQ==,iv:uC7YiBLcPadHVnfx/D0FESN7+0r/ILRLcHroZZRycBo=,tag:Ts6Ub+HxSAScsbfOXto49g==,type:int]
        !!merge <<:
            values:
                - ENC[AES256_GCM,data:hB2bFg==,iv:ch7Icxb3B+Pdy/PmSFJuYkY/pkExMl3Od5P16s5KPwY=,tag:QV85P4xqJZag7P4VLgiwEw==,type:str]
                - ENC[AES256_GCM,data:gIGW,iv:dIUNLG3N7A85Ow1CIZkoFqzjpFmpgx96OP5zTaFcsnc=,tag:4rqfY5fRPiHl+b///mdq+w==,type:str]
                - ENC[AES256_GCM,data:UZA=,iv:8AmOR1LH2+K72LekDeVxlZ8BEeyrv/0B9zhayrcZ4Jc=,tag:byLwAEohreVoKMGCGMlbOQ==,type:str]
                - ENC[AES256_GCM,data:2Oo=,iv:WIPMr2ktfsXnIpEcKpawcJ4j6syolKy3JGM5wys8GXc=,tag:Zu5xsPi0EY8DqXm3h3HvPQ==,type:int]
                - ENC[AES256_GCM,data:aXFO5JaI0+KJeQ9AZQ8=,iv:PPuTUfHemBnpVMEonFBYsVegBEH21YQmafF9Sg09yCs=,tag:0LUi5JqqkP6InJyeuPjPOw==,type:int]
                - ENC[AES256_GCM,data:l5PePg==,iv:rlB1/OCU+zutcaYHY98qfmG9ad1129xkTtpwRHdXBMM=,tag:LOjlcZpZgIaIAZqCfZ6sBA==,type:float]
                - ENC[AES256_GCM,data:qPeXjokEL2MNGQ==,iv:pEp7UE+xi/CJLml7JEZrtJnm6MywWUv73BiRGjo8VVE=,tag:684oWzvlOaNttFfXJBNU4A==,type:float]
                - ENC[AES256_GCM,data:4s7inw==,iv:85Hh0v9IHi03VECABjqbcGL/ExKzokAiaKOsjKlZ2uY=,tag:AqF7h7cg6PlfhFVF87+wlQ==,type:bool]
                - ENC[AES256_GCM,data:DJFhwpw=,iv:EmCxd+3kvH/6E1OmflBiKooiV3NlQ1sX55INJFb8hbM=,tag:tBzt6IqKFTSqTK8XJYCKIQ==,type:bool]
                - null
                - ""
                - ENC[AES256_GCM,data:68qiF5hSpQQyu5ufZYcEyWSKcIs=,iv:7/NAHh2AnNlRhpxOVRssp3NJvE+F1JsPseKzpJNUXrU=,tag:Hy+5+JqsH3nbyOsCbDGo0A==,type:time]
                - ENC[AES256_GCM,data:ToU=,iv:AVXo6tmZhL+2qnH4oahs+5GSV8mC4zm2zsgjQzX0JgI=,tag:M8z577NbRRYGam5+O05vBw==,type:str]
            nothing:
                list: []
                map: {}
            note_unencrypted: ENC[AES256_GCM,data:U8WV/+0EI/zQI7uXoym6UZGvSXovGOc=,iv:PkhUuSE5ChgwnwXOnKhY0hxdmPz8RcwIePdTLhrB+aE=,tag:uomy2Nsk22RHIYkC1uEF5g==,type:str]
        nothing: ENC[AES256_GCM,data:68zbstASaas=,iv:ACwGqWVUn7DSjFOkdRPjRhFMxy42snx8j6qrxlYW4ss=,tag:vjZ4z/GJ91pltpK+fCCr3Q==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBMWE9WOWt6Y3hSVC9IdEhr
            YWtxOEdhajhRTVZnUVd0L0lkMXN3UkdYdVQ4CldXMzRhTWpSREoxVktDazlMejl4
            SElwRG5Wa3lXMkdSeTlXZVFZTGhzcjgKLS0tIE5MWmlvS3paZlgwZHBZUFgvTXN2
            UkJEVDVsOWN0bjBPeXpYSndnQ1RxVzQKQPiDQH2gyUZyqvrgv8+9mRerQDFpXpeS
            kmML0KR1wAk1FfixeNz/z91Jm+e8iEPH8wtLPkNpTcaUWTyeN/ye1A==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:5bvQYaJUmqdHDyPtixMd3AvmQ2vdmbdqAvaPo1kHVGRDGu0aGityoDa4PLHaNebMu/ngnDNksfq/fZD5BkYkWYrQ5ObyzWNUqjOtyaCB9I/hZXp5YBXaRTuaHw3/V+eLT1r3tI/YyQdjPYS8vC+SeYYfaYpfTaxixje2DVhl2Uk=,iv:wiRg8RytRWSTzpcod7tZpfKq8rYy96Qx9BZLu14YpBo=,tag:fvsES8f1pZ6wK08mLseJ0A==,type:str]
    version: 3.13.1
