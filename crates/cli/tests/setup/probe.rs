use std::net::TcpListener;

use crate::{Desk, Node, tls};

fn http_port(node: &Node) -> &str {
    let console = node.ready.split([' ', ',']).find(|word| word.contains("://")).unwrap();
    console.rsplit(':').next().unwrap()
}

#[test]
fn a_probe_finds_its_node_by_the_same_settings() {
    let desk = Desk::new();
    tls::issue(&desk, "ca", &["node"]);
    let mutual = "tls-cert = 'node.pem'\ntls-key = 'node.key'\ntls-client-ca = 'ca.pem'";
    for settings in [
        "admin-secret = 'not needed by a probe'",
        "tls-mode = 'require'",
        &format!("tls-mode = 'require'\n{mutual}"),
    ] {
        desk.write("apogee.toml", settings);
        let node = desk.start("node", "serve -c apogee.toml");
        let probe = format!("probe -c apogee.toml --timeout 30s --http-port {}", http_port(&node));
        desk.run(&probe);
        desk.run(&format!("{probe} --live --bind 0.0.0.0"));
    }
}

#[test]
fn a_probe_says_why_it_fails() {
    let desk = Desk::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    desk.fails(&format!("probe --timeout 100ms --http-port {port}"), "may still be starting");
    desk.fails("probe --http-port 0", "the one that the node picked");
}
