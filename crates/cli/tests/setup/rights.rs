use crate::{Desk, Node, eventually, sample};

const SERVE: &str = "APOGEE_ADMIN_SECRET=sesame serve";

/// The start of a command line that runs as this user.
fn signed(node: &Node, user: &str, secret: &str) -> String {
    format!("APOGEE_SECRET={secret} --user {user} {}", node.flags())
}

#[test]
fn a_plain_acl_file_counts_as_it_is_and_as_it_changes() {
    let desk = Desk::new();
    desk.write(
        "plain_acl.yml",
        format!("\u{feff}{}", sample("plain_acl.yml").replace('\n', "\r\n")),
    );
    desk.write("broker.conf", "aclEnable=true");
    let node = desk.start("node", "serve -c broker.conf");
    // Secrets that look like numbers stay text.
    let (billing, operator) =
        (signed(&node, "billing", "012345678"), signed(&node, "operator", "1e5"));
    desk.run(&format!("{operator} produce orders one"));
    desk.run(&format!("{billing} produce charges two"));
    desk.fails(
        &format!("{billing} produce orders three"),
        r#"lacks the right Pub on "Topic:orders""#,
    );
    desk.fails(&format!("{billing} topic create charges"), "lacks the right Create or Update");
    desk.fails(&format!("{} produce charges four", node.flags()), "no credentials");
    assert_eq!(
        desk.run(&format!(
            "{billing} consume orders --group any --from earliest --count 1 --format {{body}}"
        )),
        "one\n"
    );

    desk.write("plain_acl.yml", "accounts: [");
    node.logs("cannot reload");
    desk.run(&format!("{billing} produce charges five"));
    desk.write("plain_acl.yml", sample("plain_acl.yml").replace("012345678", "changed"));
    eventually("the old secret fails", || {
        !desk.attempt(&format!("{billing} produce charges six")).is_success
    });
    desk.write("plain_acl.yml", "globalWhiteRemoteAddresses: [127.0.0.*]");
    eventually("the address is trusted", || {
        desk.attempt(&format!("{} produce orders seven", node.flags())).is_success
    });
}

#[test]
fn only_a_broker_with_the_secret_gets_registered() {
    let desk = Desk::new();
    desk.write("secret", "sesame\r\n");
    let names = desk.start("names", &format!("{SERVE} --role namesrv"));
    let broker = format!("serve --role broker -n {} --broker-name", names.addresses[0]);
    let stranger = desk.start("stranger", &format!("{broker} stranger"));
    stranger.logs("the request has no credentials");
    let _member = desk.start("member", &format!("{broker} member --admin-secret-file secret"));
    let create = format!("{} topic create t", signed(&names, "admin", "sesame"));
    eventually("a topic", || desk.attempt(&create).output == "t is on member\n");
}

#[test]
fn off_loopback_takes_enforced_credentials_or_consent() {
    let desk = Desk::new();
    let check = "config check --bind 0.0.0.0";
    desk.fails(check, "--insecure");
    desk.fails(&format!("APOGEE_ADMIN_SECRET=sesame {check} --auth audit"), "--insecure");
    desk.run(&format!("APOGEE_ADMIN_SECRET=sesame {check}"));
    desk.run(&format!("{check} --insecure"));
}
