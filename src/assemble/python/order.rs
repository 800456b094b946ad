//! The order in which pip installs wheels, which decides whose file stays where two have the same path.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use itertools::Itertools;
use pep508_rs::{ExtraName, MarkerEnvironment};

use crate::model::python::requirement;
use crate::sources::python::InstalledWheel;

/// A node of pip's dependency graph.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Node<'a> {
    /// Every wheel with a `Requires-Python` depends on the interpreter.
    Interpreter,
    Package(&'a str, Vec<ExtraName>),
}

type Graph<'a> = BTreeMap<Node<'a>, BTreeSet<Node<'a>>>;

/// pip takes the leaves of the graph round by round, and each round's names from z to a.
/// pip promises no order within a cycle, so any fixed order serves there.
pub fn install_order<'a>(wheels: &[&'a InstalledWheel], markers: &MarkerEnvironment) -> Vec<&'a str> {
    let (mut graph, mut order) = (dependency_graph(wheels, markers), Vec::new());
    while !graph.is_empty() {
        let leaves = graph.iter().filter(|(_, dependencies)| dependencies.is_empty());
        let mut round: BTreeSet<_> = leaves.map(|(node, _)| node.clone()).collect();
        if round.is_empty() {
            let walk = successors(graph.keys().next(), |node| graph[*node].first());
            let in_cycle = walk.take(graph.len() + 1).last();
            round.extend(in_cycle.cloned());
        }
        graph.retain(|node, dependencies| {
            dependencies.retain(|dependency| !round.contains(dependency));
            !round.contains(node)
        });
        order.extend(round.into_iter().rev().filter_map(|node| match node {
            Node::Package(name, extras) if extras.is_empty() => Some(name),
            _ => None,
        }));
    }
    order
}

fn dependency_graph<'a>(wheels: &[&'a InstalledWheel], markers: &MarkerEnvironment) -> Graph<'a> {
    let by_name: BTreeMap<_, _> = wheels.iter().map(|wheel| (wheel.name.as_str(), *wheel)).collect();
    let mut graph = Graph::from([(Node::Interpreter, BTreeSet::new())]);
    let mut waiting = by_name.keys().map(|name| (*name, Vec::new())).collect_vec();
    while let Some((name, extras)) = waiting.pop() {
        let (wheel, node) = (by_name[name], Node::Package(name, extras.clone()));
        if graph.contains_key(&node) {
            continue;
        }
        let mut dependencies = BTreeSet::new();
        dependencies.extend(wheel.has_requires_python.then_some(Node::Interpreter));
        dependencies.extend((!extras.is_empty()).then(|| Node::Package(name, Vec::new())));
        let required = wheel.requires_dist.iter().filter_map(|line| requirement(line).ok());
        for required in required.filter(|required| required.marker.evaluate(markers, &extras)) {
            if let Some((&name, _)) = by_name.get_key_value(required.name.as_ref()) {
                dependencies.insert(Node::Package(name, required.extras.clone()));
                waiting.push((name, required.extras));
            }
        }
        graph.insert(node, dependencies);
    }
    graph
}
