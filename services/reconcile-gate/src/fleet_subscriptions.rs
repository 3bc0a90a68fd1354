//! The `FleetSubscriptions` API, and the leader's loop: review each FleetSubscription, save its status, and tell the guests
//! that may change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Request, Response, Status, Streaming};
use towline_controller::{Failure, ObjectKey, Precondition, Store, UNTRACKED, Watch};
use towline_fleet::{Host, ManagedCluster};
use towline_fleet_subscription::{Member, Review, Template, review};
use towline_kube_types::v1alpha1::{FleetSubscription, FleetSubscriptionStatus, Guest};
use towline_proto::internal::v1::fleet_subscriptions_server::{
    FleetSubscriptions, FleetSubscriptionsServer,
};
use towline_proto::internal::v1::{
    FollowFleetSubscriptionsRequest, FollowFleetSubscriptionsResponse, InstallationReport,
};
use towline_server::metrics;
use towline_upgrade_policy::Clock;

use crate::guest_streams::{GuestStreams, reachability};

/// Reports within this time, and a little more for each guest, share a review.
const BATCH: Duration = Duration::from_millis(20);
const BATCH_PER_GUEST: Duration = Duration::from_micros(200);
/// The least time between two writes of one status.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);

/// One guest's reports, by the UID of their FleetSubscription.
type Reports = Arc<HashMap<String, InstallationReport>>;
type Streams = GuestStreams<Reports, FollowFleetSubscriptionsResponse>;
/// The last review of each FleetSubscription, by its UID. It is kept while writes fail, so that no failure is forgotten.
type Reviews = HashMap<String, (Template, Review)>;

struct Service(Arc<Streams>);

pub(crate) fn start(host: &mut Host) {
    let (streams, fleet) = (Arc::new(Streams::default()), host.settings.fleet);
    let published = observe(&streams);
    host.serve(FleetSubscriptionsServer::new(Service(Arc::clone(&streams))));
    host.as_leader(move |management| {
        lead(management, Arc::clone(&streams), Arc::clone(&published), fleet)
    });
}

#[tonic::async_trait]
impl FleetSubscriptions for Service {
    type FollowFleetSubscriptionsStream =
        BoxStream<'static, Result<FollowFleetSubscriptionsResponse, Status>>;

    async fn follow_fleet_subscriptions(
        &self,
        request: Request<Streaming<FollowFleetSubscriptionsRequest>>,
    ) -> Result<Response<Self::FollowFleetSubscriptionsStream>, Status> {
        let read =
            |request: FollowFleetSubscriptionsRequest| (request.guest, Arc::new(request.reports));
        Arc::clone(&self.0).accept(request.into_inner(), read).await.map(Response::new)
    }
}

async fn lead(
    management: Arc<ManagedCluster>,
    streams: Arc<Streams>,
    published: Arc<Mutex<Arc<Reviews>>>,
    fleet: bool,
) {
    // Another installation keeps the statuses in this cluster.
    if management.observing() {
        return;
    }
    let _leadership = streams.lead();
    let store = management.watch(Watch::<FleetSubscription>::all());
    let guests = streams.follow(&management, &store, fleet).await;
    let (mut reviews, mut written) = (Arc::<Reviews>::default(), HashMap::new());
    loop {
        let (objects, members) =
            (store.list(UNTRACKED), guests.as_ref().map(|guests| guests.list(UNTRACKED)));
        let pause =
            BATCH + BATCH_PER_GUEST * members.as_ref().map_or(0, Vec::len).try_into().unwrap_or(0);
        let (reviewed, last, open) = (objects.clone(), Arc::clone(&reviews), Arc::clone(&streams));
        let reviewing = move || review_all(&reviewed, &last, members.as_deref(), &open);
        let Ok((next, deadline)) = tokio::task::spawn_blocking(reviewing).await else {
            sleep(WRITE_INTERVAL).await;
            continue;
        };
        reviews = Arc::new(next);
        *published.lock() = Arc::clone(&reviews);

        // A saved status comes back as a change, and only then admits the guests that it names.
        written.retain(|uid: &String, _| reviews.contains_key(uid));
        let mut due = Vec::from_iter(deadline.map(|at| {
            Instant::now()
                + Duration::try_from(Timestamp::now().duration_until(at)).unwrap_or_default()
        }));
        for object in &objects {
            let Some((template, review)) =
                object.metadata.uid.as_ref().and_then(|uid| reviews.get(uid))
            else {
                continue;
            };
            if object.status.as_ref() == Some(&review.status) {
                continue;
            }
            if written.get(&template.uid).is_none_or(|at: &Instant| at.elapsed() >= WRITE_INTERVAL)
            {
                save(&store, object, &review.status).await;
                written.insert(template.uid.clone(), Instant::now());
            }
            due.push(written[&template.uid] + WRITE_INTERVAL);
        }
        match due.into_iter().min() {
            Some(due) => drop(timeout_at(due, streams.changed.notified()).await),
            None => streams.changed.notified().await,
        }
        sleep(pause).await;
    }
}

/// Reviews every FleetSubscription and answers every guest. Also gives the next moment at which a change may time out.
fn review_all(
    objects: &[Arc<FleetSubscription>],
    last: &Reviews,
    guests: Option<&[Arc<Guest>]>,
    streams: &Streams,
) -> (Reviews, Option<Timestamp>) {
    let (reports, clock, no_labels) =
        (streams.reports(), Clock::at(Timestamp::now()), BTreeMap::new());
    let known: Vec<_> = guests
        .into_iter()
        .flatten()
        .map(|guest| (ObjectKey::of(&guest.metadata).to_string(), reachability(guest), guest))
        .collect();
    let (mut reviews, mut answers) =
        (Reviews::new(), HashMap::<&str, FollowFleetSubscriptionsResponse>::new());
    for object in objects {
        let (template, saved) = (Template::new(object), object.status.clone().unwrap_or_default());
        let members = known.iter().map(|(id, reachability, guest)| Member {
            id,
            labels: guest.metadata.labels.as_ref().unwrap_or(&no_labels),
            reachability: *reachability,
            report: reports.get(id).and_then(|reports| reports.get(&template.uid)),
        });
        let members: Vec<_> = members.collect();
        let before = last.get(&template.uid).map_or(&saved, |(_, review)| &review.status);
        let next = review(&template, before, guests.map(|_| &members[..]), &clock);
        for member in members
            .iter()
            .filter(|member| member.report.is_some() && template.selects(member.labels))
        {
            if next.admits(member.id, &saved) {
                answers
                    .entry(member.id)
                    .or_default()
                    .admitted
                    .insert(template.uid.clone(), template.generation);
            }
        }
        reviews.insert(template.uid.clone(), (template, next));
    }
    for guest in reports.keys() {
        streams.answer(guest, |_| answers.remove(&**guest).unwrap_or_default());
    }
    (reviews, clock.deadline())
}

async fn save(
    store: &Store<FleetSubscription>,
    object: &FleetSubscription,
    status: &FleetSubscriptionStatus,
) {
    if let Err(error) =
        store.set_status(UNTRACKED, object, status, Precondition::ResourceVersion).await
    {
        let fleet_subscription = &object.metadata.name;
        tracing::warn!(fleet_subscription, error = %Failure::from(error), "cannot save a FleetSubscription's status");
    }
}

/// Registers the gauges, which show what the leader puts into the result.
fn observe(streams: &Arc<Streams>) -> Arc<Mutex<Arc<Reviews>>> {
    let published = Arc::<Mutex<Arc<Reviews>>>::default();
    let (streams, last) = (Arc::clone(streams), Arc::clone(&published));
    let current =
        move || if streams.is_leading() { Arc::clone(&last.lock()) } else { Arc::default() };
    let reviews = current.clone();
    metrics::FLEET_SUBSCRIPTION_GUESTS.observe(move |observe| {
        for (template, Review { status, .. }) in reviews().values() {
            for (state, count) in [
                ("ready", status.ready),
                ("progressing", status.progressing.count),
                ("failed", status.failed.count),
                ("conflict", status.conflict.count),
                ("deselected", status.deselected.count),
                ("unknown", status.unknown.count),
            ] {
                observe(
                    count.unsigned_abs(),
                    &[("fleet_subscription", &template.name), ("state", state)],
                );
            }
        }
    });
    metrics::FLEET_SUBSCRIPTION_HALTED.observe(move |observe| {
        for (template, review) in current().values() {
            observe(
                (review.is_halted || template.error.is_some()).into(),
                &[("fleet_subscription", &template.name)],
            );
        }
    });
    published
}
