import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.config.curation import PersonalData
from data_pipeline.curation.personal_data import COUNT, EMAIL, IPV4, IPV6, anonymous_records
from data_pipeline.readers.records import Record, batch_of, unreadable


def cleaned(*records, **kinds):
    return anonymous_records(batch_of(records).table, PersonalData(**kinds)).to_pylist()


def replaced(text, **kinds):
    return cleaned(Record(text=text.encode()), **kinds)[0]["text"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to Jo.Doe+x@mail.firm.co.uk.", f"Write to {EMAIL}."),
        ("<a@b.org>,c@d.org-e@f.org...g@h.org", f"<{EMAIL}>,{EMAIL}-{EMAIL}...{EMAIL}"),
        ("请联系zhang@qq.com谢谢", f"请联系{EMAIL}谢谢"),
        ("åsa@räksmörgås.se и иван@почта.рф", f"{EMAIL} и {EMAIL}"),
        ("https://a.org/?to=jo%40firm.com&x=1", f"https://a.org/?to={EMAIL}&x=1"),
        ("From 8.8.8.8:53, and 地址93.184.216.34.", f"From {IPV4}:53, and 地址{IPV4}."),
        ("[2606:4700:4700::1111]:80 ::ffff:8.8.4.4", f"[{IPV6}]:80 ::ffff:{IPV4}"),
        ("jose\u0301@firm.com jo＠firm.jp jo&#64;firm.com", f"{EMAIL} {EMAIL} {EMAIL}"),
        (r"DNS 195.54.122.199TCP: ip%3D93.184.216.34\n93.184.216.34", rf"DNS {IPV4}TCP: ip%3D{IPV4}\n{IPV4}"),
        ("release 93.184.216.34, kernel: 5.9.10.11", f"release {IPV4}, kernel: {IPV4}"),
        ("5.9.10.11 5.9.10.12 in 5.9.10.x or 5.9.10.*", f"{IPV4} {IPV4} in 5.9.10.x or 5.9.10.*"),
        ("jo@firm.deNext jo@firm.com.Thanks jo@firm.co.ukÉcrire", f"{EMAIL}Next {EMAIL}.Thanks {EMAIL}Écrire"),
        ("jo@firm.photography jo@Jos-Laptop.local jo@firm.xn--p1ai git@jo.dev", " ".join([EMAIL] * 4)),
        ("jo@gmail.con <jo@firm.cmo> E-mail: jo@firm.ogr", f"{EMAIL} <{EMAIL}> E-mail: {EMAIL}"),
        ("jo@firm.com(Jo) jo@firm.de[1] jo@uni.ac.at(Jo)", f"{EMAIL}(Jo) {EMAIL}[1] {EMAIL}(Jo)"),
        ("return@firm.de, jo@np.edu.sg, jo@x.ai, jo@firm.at", ", ".join([EMAIL] * 4)),
        (
            'owner = jo@firm.net\nemail = jo@firm.dev\nx = "a@firm.to"',
            f'owner = {EMAIL}\nemail = {EMAIL}\nx = "{EMAIL}"',
        ),
        (r'"To:\njo@firm.com\u003cal@firm.com"', rf'"To:\n{EMAIL}\u003c{EMAIL}"'),
        ("?next=%2Fin%3Fto%3Djo%2Bx%40firm.com", f"?next=%2Fin%3Fto%3D{EMAIL}"),
        ("ip.addr==81.2.69.142 host-81.2.69.14", f"ip.addr=={IPV4} host-{IPV4}"),
        ("Special:Contributions/81.2.69.142 www 300 A 81.2.69.14", f"Special:Contributions/{IPV4} www 300 A {IPV4}"),
        ('{"version": "1.2.3.4", "peer": "81.2.69.142/24"}', f'{{"version": "1.2.3.4", "peer": "{IPV4}/24"}}'),
        ("IP:2A00:1450:4001:81b:0:0:0:200E: blocked", f"IP:{IPV6}: blocked"),
    ],
)
def test_addresses_are_replaced(text, expected):
    assert replaced(text) == expected == replaced(expected)


@pytest.mark.parametrize(
    "text",
    [
        "10.0.0.1 127.0.0.1 192.168.1.1 255.255.255.0 0.0.0.0 224.0.0.1 fe80::1 ::1",
        "1.2.3.4.5 v1.2.3.4 300.1.1.1 Version=4.0.0.0 version 2.6.32.1",
        'Section 6.7.2.1, § 3.2.1.4, kernel 2.4.37.5, 2.6.32.1rc, Release 3 (13.3.0.0), AssemblyVersion="2.0.107.1',
        "6.4.7 关联方关系 6.4.7.1 关联方\n6.4.7.2 Parties",
        "2019:05:12 10:11:12 x[2000::2] std::vector",
        "@jo.doe medium.com/@jo.doe\n+@app.route logo@2x.png react@18.2.0 root@localhost",
        "out = a@b.softmax(1)\ny = x@w.data\nz = (x@weights.to(device))\nh@self.net(x) + x@self.pe",
        "loss = probs@table.dot(v)\nreturn left@right.real\nv@m.T a@b.mm(c) u@v.is_cuda",
        "this@Outer.name return@forEach.also super@Base.id",
        r'"@a\n@app.post\t@cli.group" "%s@firm.com" "$user@firm.com" "items.@sum.price"',
        "systemctl enable wg-quick@wg0.service backup@home.timer run@a.target icon@2x.ai tool@1.2.zip",
        "git clone git@github.com:a/b.git git@code.firm.org:a/b.git; Ciphers aes256-gcm@openssh.com",
        "assert a('one@example.com') != a('two@mail.example.org')",
        "types-requests==2.31.0.106\nlz4 >= 1.7.4.2",
        "gem 'rails', '6.1.7.3'\ngem 'rack', '~> 2.2.6.4'\norg.firm:core:3.14.159.2",
        '<Version>4.2.1.107</Version> __version__ = "3.5.0.101" AssemblyFileVersion("7.1.200.3")',
        "Edg/119.0.215.97 Firefox/2.0.0.11 Other/120.0.0.0 base-4.8.1.0 9.4.1.2.jar",
        "Now version 5.10.142.0, after 5.10.147.0. Section\xa06.7.2.1",
        'allow 93.184.216.0/24 2606:4700::/32 ObjectIdentifier("2.5.29.14") <path d="M1 2c.3.1 1.65.57.44 1z"/>',
    ],
)
def test_other_text_stays(text):
    assert replaced(text) == text


def test_each_kind_has_a_switch():
    assert replaced("jo@firm.com 8.8.8.8", emails=False) == f"jo@firm.com {IPV4}"
    assert replaced("jo@firm.com 8.8.8.8", ip_addresses=False) == f"{EMAIL} 8.8.8.8"


@given(st.ip_addresses() | st.ip_addresses(network="2000::/3"), st.booleans())
def test_an_ip_address_goes_if_it_is_public(address, in_full):
    text = f"({address.exploded if in_full else address})"
    if address.version == 4:
        is_a_version = address.packed[2:] == bytes(2) and max(address.packed) < 100  # Such as 4.5.0.0.
        is_a_version |= address.packed[1:] == bytes(3)  # Such as 120.0.0.0.
        assert (replaced(text) != text) == (address.is_global and not address.is_multicast and not is_a_version)
    elif address.is_global and address.packed[0] >> 5 == 1 and text[5:7] != "::":
        assert replaced(text) == f"({IPV6})"


def test_ids_metadata_and_excerpts_lose_them_too():
    meta = {"note": 'a "b"\njo@firm.com', "jo@firm.com": [{"ip": "8.8.8.8"}], "size": 1.50}
    first, second, third = cleaned(
        Record(None, b"jo@firm.com/1", b"jo@firm.com", json.dumps(meta).encode()),
        unreadable(None, "broken JSON", b"x" * 65 + b" jo.doe@firm.com"),
        Record(text=b"nothing"),
    )
    assert (first["id"], first["text"], first[COUNT]) == (f"{EMAIL}/1", EMAIL, 5)
    assert json.loads(first["meta"]) == {"note": f'a "b"\n{EMAIL}', EMAIL: [{"ip": IPV4}], "size": 1.5}
    assert (second["problem"], second["text"], third["text"], third[COUNT]) == ("broken JSON", None, "nothing", 0)
