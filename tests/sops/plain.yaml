apiVersion: v1
kind: Secret
metadata:
  name: database # A comment in the clear.
  namespace: default
immutable: false
stringData:
  # A comment in a map.
  password: correct horse battery staple
  greeting: "grüße, 世界 🔑"
  certificate: |
    first line
      indented: "# no comment"

    last line
  windows: "one\r\ntwo\t "
  empty: ""
  "key: with colon": "0644"
---
# A document with nothing in it.
---
apiVersion: example.com/v1
kind: Everything
metadata: {name: types}
spec: &types
  values: [text, "yes", "12", 12, -9007199254740, 0.25, 1.5e-7, true, false, null, "", 2024-01-02T03:04:05Z, é]
  nothing: {list: [], map: {}}
  note_unencrypted: in the clear by default
data:
  list:
    # A comment in a list.
    - first
    - [nested, {deep: 1}] # Beside an item.
    - name: third
  merged:
    own: 1
    <<: *types
    nothing: replaced
