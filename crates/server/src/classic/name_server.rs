//! One connection to the name server, from a client, a tool or a broker.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use apogee_namesrv::{Address, Registrant, Routes};
use apogee_node::{NameServer, Registration};
use apogee_protocol::body::{
    self, BrokerData, BrokerMembers, DataVersion, KeyValueTable, MASTER_ID, TopicList,
};
use apogee_protocol::code::request::*;
use apogee_protocol::code::response;
use apogee_protocol::header::*;
use apogee_protocol::{Command, body_crc};
use apogee_remoting::{Reply, Service};

use super::{Failure, Response, start};

const NAME_BYTES_MAX: usize = 255;

pub struct NameServerSession {
    name_server: Arc<NameServer>,
    id: u64,
    /// The address through which the peer reached this machine.
    local_ip: IpAddr,
    has_registered: bool,
}

impl Service for NameServerSession {
    fn request(&mut self, request: Command) -> Reply {
        if matches!(request.code, PUT_KEY_VALUE | DELETE_KEY_VALUE) {
            return start(set_value(self.name_server.clone(), request));
        }
        Reply::Now(self.answer(&request).unwrap_or_else(Command::from))
    }
}

impl Drop for NameServerSession {
    fn drop(&mut self) {
        if self.has_registered {
            self.routes(|routes| routes.disconnect(self.id));
        }
    }
}

impl NameServerSession {
    pub fn new(name_server: Arc<NameServer>, local_ip: IpAddr) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            name_server,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            local_ip,
            has_registered: false,
        }
    }

    fn answer(&mut self, request: &Command) -> Response {
        let success = Command::success();
        Ok(match request.code {
            ROUTE => self.route(request.header::<TopicRequest>()?.topic)?,
            CLUSTER_INFO => {
                let mut info = self.routes(|routes| routes.cluster_info());
                info.broker_addr_table.values_mut().for_each(|broker| self.make_reachable(broker));
                success.with_json(&info)
            }
            ALL_TOPICS => success
                .with_json(&TopicList { topic_list: self.routes(|routes| routes.topics(None)) }),
            CLUSTER_TOPICS => {
                let ClusterRequest { cluster } = request.header()?;
                success.with_json(&TopicList {
                    topic_list: self.routes(|routes| routes.topics(Some(cluster))),
                })
            }
            DELETE_ROUTE => {
                let DeleteRouteRequest { topic, cluster } = request.header()?;
                self.name_server.delete_route(topic, cluster);
                success
            }
            WIPE_WRITE_PERMISSION | ADD_WRITE_PERMISSION => {
                let BrokerNameRequest { broker_name } = request.header()?;
                let is_add = request.code == ADD_WRITE_PERMISSION;
                let count = self.routes(|routes| routes.set_writable(broker_name, is_add));
                success.with_header(&WritePermissionResponse {
                    added: is_add.then_some(count),
                    wiped: (!is_add).then_some(count),
                })
            }
            REGISTER_BROKER => self.register(request)?,
            UNREGISTER_BROKER => {
                let at = address(&request.header()?);
                self.routes(|routes| routes.unregister(at));
                success
            }
            BROKER_HEARTBEAT => {
                self.refresh(request)?;
                success
            }
            QUERY_DATA_VERSION => {
                let known = self.refresh(request)?;
                let success = success
                    .with_header(&DataVersionResponse { changed: known != Some(request.json()?) });
                known.iter().fold(success, Command::with_json)
            }
            BROKER_MEMBERS => {
                let BrokerNameRequest { broker_name } = request.header()?;
                let unknown =
                    || BrokerData { broker_name: broker_name.into(), ..BrokerData::default() };
                let mut broker_member_group =
                    self.routes(|routes| routes.broker(broker_name)).unwrap_or_else(unknown);
                self.make_reachable(&mut broker_member_group);
                success.with_json(&BrokerMembers { broker_member_group })
            }
            GET_KEY_VALUE => {
                let KeyRequest { namespace, key } = request.header()?;
                success.with_header(&KeyValue {
                    value: self.values(namespace)?.table.get(key).ok_or_else(no_value)?,
                })
            }
            LIST_KEY_VALUES => {
                success.with_json(&self.values(request.header::<NamespaceRequest>()?.namespace)?)
            }
            other => Command::not_supported(other),
        })
    }

    fn route(&self, topic: &str) -> Response {
        let missing = || {
            self.name_server.misses.note(topic);
            Failure::new(
                response::TOPIC_NOT_EXIST,
                format_args!("no broker has registered topic {topic:?}"),
            )
        };
        let mut route = self.name_server.route(topic).ok_or_else(missing)?;
        route.broker_datas.iter_mut().for_each(|broker| self.make_reachable(broker));
        Ok(Command::success().with_json(&route))
    }

    fn register(&mut self, request: &Command) -> Response {
        let header: BrokerRequest = request.header()?;
        if header.compressed {
            return Err(Failure::new(
                response::NOT_SUPPORTED,
                "compressed registration is not supported; turn compressedRegister off",
            ));
        }
        if header.body_crc.is_some_and(|crc| crc != 0 && crc != body_crc(&request.body)) {
            return Err(Failure::new(
                response::SYSTEM_ERROR,
                "the registration fails its checksum",
            ));
        }
        let who = Registrant {
            cluster: header.cluster,
            at: address(&header),
            broker_id: header
                .broker_id
                .ok_or_else(|| Failure::invalid("the broker id is missing"))?,
            replication_address: header.replication_address.unwrap_or_default(),
            timeout_millis: header.timeout_millis,
            session: Some(self.id),
        };
        let body::Registration { topics, .. } = request.json()?;
        let own_names = [who.cluster, who.at.broker_name, who.at.address, who.replication_address];
        if own_names
            .into_iter()
            .chain(topics.topic_config_table.keys().map(String::as_str))
            .any(|name| name.len() > NAME_BYTES_MAX)
        {
            return Err(Failure::invalid(&format!(
                "a name or address is over the limit of {NAME_BYTES_MAX} bytes"
            )));
        }
        self.has_registered = true;
        self.name_server.with_routes(|routes, now| {
            routes
                .register(&who, &topics, now)
                .map_err(|full| Failure::new(response::SYSTEM_ERROR, full))?;
            let (master_address, replication_address) =
                routes.master(who.at.broker_name).filter(|_| who.broker_id != MASTER_ID).unzip();
            Ok(Command::success()
                .with_header(&RegisterBrokerResponse { master_address, replication_address }))
        })
    }

    fn refresh(&self, request: &Command) -> Result<Option<DataVersion>, Failure> {
        let at = address(&request.header()?);
        Ok(self.name_server.with_routes(|routes, now| routes.refresh(at, now)))
    }

    fn values(&self, namespace: &str) -> Result<KeyValueTable, Failure> {
        Ok(KeyValueTable { table: self.name_server.values(namespace).ok_or_else(no_value)? })
    }

    fn routes<T>(&self, work: impl FnOnce(&mut Routes) -> T) -> T {
        self.name_server.with_routes(|routes, _| work(routes))
    }

    fn make_reachable(&self, broker: &mut BrokerData) {
        broker
            .broker_addrs
            .values_mut()
            .for_each(|address| *address = Registration::reachable(address, self.local_ip));
    }
}

async fn set_value(name_server: Arc<NameServer>, request: Command) -> Response {
    let KeyRequest { namespace, key } = request.header()?;
    let value =
        (request.code == PUT_KEY_VALUE).then(|| request.header::<KeyValue>()).transpose()?;
    name_server.set_value(namespace.into(), key.into(), value.map(|put| put.value.into())).await?;
    Ok(Command::success())
}

fn address<'a>(header: &BrokerRequest<'a>) -> Address<'a> {
    Address { broker_name: header.broker_name, address: header.address }
}

fn no_value() -> Failure {
    Failure::new(response::QUERY_NOT_FOUND, "there is no such value")
}
