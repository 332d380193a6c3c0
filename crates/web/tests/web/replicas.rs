//! The console and the probes of a broker that is a replica group.

use std::net::TcpListener;

use apogee_server::Role;
use futures_util::future::join_all;

use crate::Node;

#[tokio::test(flavor = "multi_thread")]
async fn every_member_shows_the_group_and_misses_one_that_is_down() {
    let names = Node::start(|builder| builder.role(Role::NameServer)).await;
    let name_server = &names.server.namesrv_address().to_string();
    let peers = [1, 2, 3].map(|id| (id, TcpListener::bind("127.0.0.1:0").unwrap()));
    let peers = &peers.map(|(id, port)| format!("{id}={}", port.local_addr().unwrap())).join(",");
    let start = |id| {
        Node::start(move |it| {
            it.role(Role::Broker).name_servers(name_server).node_id(id).peers(peers)
        })
    };
    let mut members = join_all([1, 2, 3].map(start)).await;
    for http in members.iter().map(Node::http) {
        http.await_text("GET /readyz", "ready").await;
        http.await_text("GET /", ">Leader<").await;
        http.await_text("GET /", ">Follower<").await;
        http.await_text("GET /api/v1/brokers", r#""role":"leader""#).await;
    }

    let http = members[0].http();
    members.pop().unwrap().server.stop().await.unwrap();
    http.await_text("GET /api/v1/findings", "cannot reach node 3").await;
    http.await_text("GET /", ">Unreachable<").await;
    members.pop().unwrap().server.stop().await.unwrap();
    http.await_text("GET /readyz", "no leader").await;
    assert_eq!([http.status("GET /readyz").await, http.status("GET /healthz").await], [503, 200]);
}
