apiVersion: ENC[AES256_GCM,data:mEw=,iv:MDzyf3bCD02lpt9UNUFmNNqFlKn9DU4uU7xejShSUaA=,tag:1P8xJYvVRPyOTanq8G1BBw==,type:str]
kind: ENC[AES256_GCM,data:su5Pml8n,iv:IEg7ngM8UJsWBCi00CknffDChnidp1oqZad5XfqWpgE=,tag:fPmg87QjVoGl7DC/z745hA==,type:str]
metadata:
    name: ENC[AES256_GCM,data:Z6mG/CHMGe8=,iv:TeCeC9vv2WOGfr2YLVTLbnDshz4i0mjKMVvWvOUPO/4=,tag:rMrYjuuyhYufAQ/IyUVO9g==,type:str] #ENC[AES256_GCM,data:b9P5rTDi5rtBxT3zq+bZkH1K+CpzlHjF,iv:dVWSehci9q4DNcBXkckOEvRwOxZxy7BdjNm/TKjldU4=,tag:oj1fXqbNJQslusOcQ5bBvQ==,type:comment]
    namespace: ENC[AES256_GCM,data:c3i/xi/vrw==,iv:ivLEr28Acuo0chaJDwLA8vaONEcgjlqwjJFZLGzetK4=,tag:AXt5/3cNBkXHamj/dVhr7g==,type:str]
immutable: ENC[AES256_GCM,data:EL9GhCw=,iv:kkraXQVEn+HT8SJFQgYtzDyEeozilPbRKu11W8KK0Fo=,tag:ZMgKgOnfVfkB01sFbzvq2Q==,type:bool]
stringData:
    #ENC[AES256_GCM,data:XrmASxfxMtLxStHIrT0kWlPqdeI=,iv:RRVk+fDjHgIhYJG0dos++/Q4OtPymI3xhNKaW8AoHto=,tag:+QAqlpYF9fik4uABLhF1xw==,type:comment]
    password: ENC[AES256_GCM,data:bStjHlRtMwShdYm1FBnuoew6RlXb05ztcdq+Jg==,iv:zAqnA9eMKzE7G19/uMrjSq6RuxF02T9/A/AE6f7lAJ0=,tag:SxbClGF0OyxkMWx3ZTZkpg==,type:str]
    greeting: ENC[AES256_GCM,data:FmmLqWW7pjP596eAMTJ3H+L3WQc=,iv:no3Xh/D78/UxgoJl3HA8OMtkRyBWECVrBc2J331t7Fk=,tag:46Clo5OGNAFPmWBAtvbm6Q==,type:str]
    certificate: ENC[AES256_GCM,data:2PYUReSWjuCMIFVkrMfoUg1mDGTCSpzvM05C+hqRHqCP4PSuE0bKeykNKedH2ObpgQ==,iv:j0RCCn0ZHyU6rnrL3t9GUpaSsd0yx45jnUS0mLbIa2s=,tag:Z8mL0NXEsiM3O6msUCPwug==,type:str]
    windows: ENC[AES256_GCM,data:LePyjwUxM3PJdA==,iv:AYPPdw2CTH1JkincfalOGfGV6ngiBLNf4dD8mNeLqZo=,tag:uWiij4ubYreaLFQibc+JVQ==,type:str]
    empty: ""
    'key: with colon': ENC[AES256_GCM,data:GOAE+w==,iv:LJEiwhR5LFgYP+Xh1XLitqHjInV4OshmPb2+vwuT1a0=,tag:U0lyhsfZe+rlw+dDBfOjxA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSAwRzlyOVZjUzJzNVFRSzZ1
            dExLUFB3SkRmaCtJUWh4WjRhdU53dk5DRVNFCkVTVWxvWFBwaHhsR1o3elFaZlFN
            N3dHNHJlSlFYMGF3TDVPZDFpWlJVRVUKLS0tIGVHUU12dk44REs5Mis3K1poTjlE
            UzN0NXJURkJKeGhIOUd4ZUg0NjYvc0EKPs17mJKyPwgy2oMF4EP3d494RdmTk82A
            syuVpUYTFPJqttyoxiaAIMgnUXJSGTYn0gHVp0wc/hYsJ1H2bbsWYg==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:31I8rRVIXpRKUIXgXYRjsRtCFeR3aw3Qhvso6D3raitem7h4ipc0bf/ufnI+CUlTsi+mikq2qu7abMlq1GIo0EFe33D4x3mYYK/GK1fz4MqNwCP/DiWTqZQJX6PbXaGADzfhlySgQMdf/WBeeUvi4jh5v8ouzICZ6DTs5Ye9gFY=,iv:35Non4kryk9iccuNi+kOg6SxeziFQ2YsOYvvUNE0Seg=,tag:UyjsTIznTgcyM8K+kYAr3Q==,type:str]
    unencrypted_suffix: _unencrypted
    version: 3.13.1
---
#ENC[AES256_GCM,data:/v5ITGivMTko9DzIWkXWg9xW36euQ/3G6Wy3y3ZxNg==,iv:w7x5AiJfdwgcD6qaknQ/3zoY6TgGBak71uDHxHAcc+8=,tag:uN/DGO9lnbnsLb2pbhpSGw==,type:comment]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSAwRzlyOVZjUzJzNVFRSzZ1
            dExLUFB3SkRmaCtJUWh4WjRhdU53dk5DRVNFCkVTVWxvWFBwaHhsR1o3elFaZlFN
            N3dHNHJlSlFYMGF3TDVPZDFpWlJVRVUKLS0tIGVHUU12dk44REs5Mis3K1poTjlE
            UzN0NXJURkJKeGhIOUd4ZUg0NjYvc0EKPs17mJKyPwgy2oMF4EP3d494RdmTk82A
            syuVpUYTFPJqttyoxiaAIMgnUXJSGTYn0gHVp0wc/hYsJ1H2bbsWYg==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:31I8rRVIXpRKUIXgXYRjsRtCFeR3aw3Qhvso6D3raitem7h4ipc0bf/ufnI+CUlTsi+mikq2qu7abMlq1GIo0EFe33D4x3mYYK/GK1fz4MqNwCP/DiWTqZQJX6PbXaGADzfhlySgQMdf/WBeeUvi4jh5v8ouzICZ6DTs5Ye9gFY=,iv:35Non4kryk9iccuNi+kOg6SxeziFQ2YsOYvvUNE0Seg=,tag:UyjsTIznTgcyM8K+kYAr3Q==,type:str]
    unencrypted_suffix: _unencrypted
    version: 3.13.1
---
apiVersion: ENC[AES256_GCM,data:37KBq048g/yn1FkaNaQ=,iv:sJla3544+a5NWcCiJ60G1eaBvi3NDd1IJKfo1pgR4rs=,tag:WwJW9K/m+VVyPp3mJ38skQ==,type:str]
kind: ENC[AES256_GCM,data:VNgDOL6n2rkgYw==,iv:+dzBpwaq2gIOSKaZ8CPFc37UgbvlaFOcJEyPWsMhIvw=,tag:y4zShDMrINbtYXTaiJlGlg==,type:str]
metadata:
    name: ENC[AES256_GCM,data:Dg+SaIc=,iv:gto48pnBBwLcdby2nD88n1bXCGM3t+bwG7y1soaa08g=,tag:tDJuEI/joXq4QL1MsKqlAQ==,type:str]
spec:
    values:
        - ENC[AES256_GCM,data:oRD3XQ==,iv:ysGx0f2pdUc7/mz4S38dbr4B/5gLJMd8ph30D81vWGA=,tag:KXK2pqbWYdWQxRBJFDrgcA==,type:str]
        - ENC[AES256_GCM,data:LgwY,iv:laBBXhB7awXG8pZGz1yDMuvFECXHS1Fr/ehIM4lRhSk=,tag:r6vYzxduhbsT3/cOnkberQ==,type:str]
        - ENC[AES256_GCM,data:V6A=,iv:3e+BwbCTGtCdVomco+BpPEdi/MSu+ZMxIjf31GASRS0=,tag:HPUzQu9kamR2+q/PZetHLQ==,type:str]
        - ENC[AES256_GCM,data:2d8=,iv:VhDZ2p2EGRpJajT/+iSKTtisLLvSOBGKkJLVcBt94VY=,tag:wi5LqvajcpL6KUOI66o8sQ==,type:int]
        - ENC[AES256_GCM,data:UMG+VDmoXd4AQoXt/Mo=,iv:9Op5X8viQkbWdSaOVdmP8FxAsG+9vHL8UglrqHPtKRQ=,tag:osbjEY06m/xBMVxkwyX48Q==,type:int]
        - ENC[AES256_GCM,data:nYSqRg==,iv:uLiZmLRMXJ3ydGgtek7o2LWKuxrflsNPG0H41A/kNwU=,tag:mBF5wZiWo+0bMsOxmCE+4Q==,type:float]
        - ENC[AES256_GCM,data:pbZ60Q84eqtwpg==,iv:PXna3bQVxCW5KMjDIDOb92S6bDbTmb0ZbROONs8FL2A=,tag:kiI+5Q2X6Cl3vyMPn+eV2A==,type:float]
        - ENC[AES256_GCM,data:rvpenA==,iv:sLJzf8mnGtz0hNstoSjod6MkyxFiOYe1xevMFsMDUo0=,tag:dKgHkQhlDrBMNKvVHSzcAA==,type:bool]
        - ENC[AES256_GCM,data:ah1nCUI=,iv:Z9Lc70gdChEWtu+2jr6m7f5R5OOnJGC38b//NJzw/R4=,tag:5EPMqu/7B19WM99LSZqzUA==,type:bool]
        - null
        - ""
        - ENC[AES256_GCM,data:sSOHKCfjB1zRGM7aTPq0gx4B7Uc=,iv:I1PZTSzSu3AKVpWyh/nWKJKx6S1QB6cVwYnqEj/6QAU=,tag:K9NcXNG8zPp14ctluWgdpw==,type:time]
        - ENC[AES256_GCM,data:rVw=,iv:6yUJSnVryHv+KMqO91DYAlfViCeqNLTgbxJX18Uqtn8=,tag:m2mPi3+9xXXt3iw6YUsdXA==,type:str]
    nothing:
        list: []
        map: {}
    note_unencrypted: in the clear by default
data:
    list:
        - ENC[AES256_GCM,data:UJLJ+6+XmSoUUaEUhNvLokzwUNz/,iv:fra3qQNjTuY5hquTk6bjWjF9tNSaUSjoeipT7qlpYnQ=,tag:jDFF+3ebZiJcMZ2/kH3Aiw==,type:comment]
        - ENC[AES256_GCM,data:I7KPf7I=,iv:LubgzocHDHRjESWhKoqb5MND6rbUBqL5O5VamrOECAw=,tag:sAEQL9SMANqzMFzNUuLVlQ==,type:str]
        - ENC[AES256_GCM,data:GkAid3MeFuh/CrXcXioJPQ==,iv:Xz9AFgaZkt/qNEJ9sEnbTjuI7lfPxGikpgEcMuUiphI=,tag:An/KItTRdKOuwULIVV10xg==,type:comment]
        - - ENC[AES256_GCM,data:qdOdfApn,iv:TgFew+w42CVeN3uim+EMYmvsQ23zifdsh7oRw0P5vgg=,tag:/ljWhZCJCllcfUCzuqxjCQ==,type:str]
          - deep: ENC[AES256_GCM,data:EA==,iv:vAe463XXbuNxkKZ+Twg2QECbHe21IWeYWMC36VxZw8k=,tag:84gByiQqDCQflGHnBxkp/A==,type:int]
        - name: ENC[AES256_GCM,data:2UChtNc=,iv:XGhvabub03JLgQxPf/bWpCC2SNBP3TfqQ+TYwFRiuu8=,tag:cVT3WqF3noSICHW3y+u5Tg==,type:str]
    merged:
        own: ENC[AES256_GCM,data:Kw==,iv:SD0i4NSAPkHoP+N03Z+jNTH1vp1PyjZOpYSwzw6boEI=,tag:eHcAPGkeXbFgXoIL8ZC7Cg==,type:int]
        !!merge <<:
            values:
                - ENC[AES256_GCM,data:dSxeeg==,iv:LSv+KJzwxMxMOXHkJoR+Tw38K2vdoiIO0QxasX19opA=,tag:CTNkYVfsB9s1FiiQDfZgpw==,type:str]
                - ENC[AES256_GCM,data:bFud,iv:lyyp7BFWpJARo35YkoOmlBreK+LpzUdc7dUEflxvMBg=,tag:OMUqN1xh3JmZ12/4HpeQeQ==,type:str]
                - ENC[AES256_GCM,data:QvE=,iv:u5T9v0kEEhvR7oY5PFAk0/LDzZNwlVcy2YCj54ldzeY=,tag:XNp4998mxT6ABhLw8WxGQg==,type:str]
                - ENC[AES256_GCM,data:CrA=,iv:AvK/om3UD75WCa1UlDngtGFNKkOObSSurgt5F1/2Bhk=,tag:79ah++fNrDYUY5wJ0ZPdAQ==,type:int]
                - ENC[AES256_GCM,data:GybbdEMfzEhXAp+lLSo=,iv:QLIRE+bkVxDcp/dAFmx38JVjykf+FSxMab06UV79zsA=,tag:joqHz9GO/V7knTQWIVK6cw==,type:int]
                - ENC[AES256_GCM,data:dfpjDg==,iv:qrpfq1JN81t/iWFV4LWXHwFdWDPAVa9LEBM6YAfsgaA=,tag:agdcD0QgTb8aWt/LjlBozw==,type:float]
                - ENC[AES256_GCM,data:DP8d/LBPU41vfg==,iv:4nRew1dNy0ouI12YADqrm3aaoJaoNT5UAxjqTLrrJJI=,tag:ggmi/rgonQ+U+d9hX8HB6A==,type:float]
                - ENC[AES256_GCM,data:gATwmQ==,iv:X+2sph6ISXhKcO/3IKiIJZHLynS7AWqCqhWr1xwrSNg=,tag:vkEYEI9eqi0xlh5RTsr8+w==,type:bool]
                - ENC[AES256_GCM,data:FzwCkdY=,iv:9dq/CdMH+okccQIY4bCCnKZs+EXWZ2A13oQg11w5Ge0=,tag:Ja+DsDl0yZ0QGoTsULYXow==,type:bool]
                - null
                - ""
                - ENC[AES256_GCM,data:yjI+KqcTCopVcfqVOwJzfF2Wqdg=,iv:WHcgwD0u4oenJ9zJuX2Bgco8AuY+wXR8ActiNFhPkks=,tag:FI7PK2mD0gF8huPS6PO43A==,type:time]
                - ENC[AES256_GCM,data:VHQ=,iv:xgbbOkzoKvYNrU7loNHjs3uzdu0zHIOvJoCgD4cidpQ=,tag:zijhj5gFhxclHR8r3kHTwg==,type:str]
            nothing:
                list: []
                map: {}
            note_unencrypted: in the clear by default
        nothing: ENC[AES256_GCM,data:MsFFn3WIEs0=,iv:7ZFrxTUEpMrEd9tzjdiZ+L2HVGZ0RgQ9l2siK+HptaI=,tag:zXrD5JLGWosvhtLkpAaOsA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSAwRzlyOVZjUzJzNVFRSzZ1
            dExLUFB3SkRmaCtJUWh4WjRhdU53dk5DRVNFCkVTVWxvWFBwaHhsR1o3elFaZlFN
            N3dHNHJlSlFYMGF3TDVPZDFpWlJVRVUKLS0tIGVHUU12dk44REs5Mis3K1poTjlE
            UzN0NXJURkJKeGhIOUd4ZUg0NjYvc0EKPs17mJKyPwgy2oMF4EP3d494RdmTk82A
            syuVpUYTFPJqttyoxiaAIMgnUXJSGTYn0gHVp0wc/hYsJ1H2bbsWYg==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1z5d3tcdjnrqtpv7xxwc52lepucw8svwhq0ha3rt3x0talxsvnenqfeva7t
    lastmodified: "2026-12-31T21:22:29Z"
    mac: ENC[AES256_GCM,data:31I8rRVIXpRKUIXgXYRjsRtCFeR3aw3Qhvso6D3raitem7h4ipc0bf/ufnI+CUlTsi+mikq2qu7abMlq1GIo0EFe33D4x3mYYK/GK1fz4MqNwCP/DiWTqZQJX6PbXaGADzfhlySgQMdf/WBeeUvi4jh5v8ouzICZ6DTs5Ye9gFY=,iv:35Non4kryk9iccuNi+kOg6SxeziFQ2YsOYvvUNE0Seg=,tag:UyjsTIznTgcyM8K+kYAr3Q==,type:str]
    unencrypted_suffix: _unencrypted
    version: 3.13.1
