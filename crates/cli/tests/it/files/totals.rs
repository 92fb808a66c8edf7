//! Totals, and notes below a table.

use serde_json::json;

use super::{csv, refused};
use crate::support::Folder;

#[test]
fn totals_that_are_the_sums_are_left_out() {
    let rows = "1,Ann,10.50\n2,Bo,4.25\n";
    for content in [
        format!("id,name,net\n{rows}Total,,14.75\n"),
        format!("id,name,net\n{rows}\n,Grand Total:,14.75"),
        format!("id,name,net\n{rows},,14.75\n"),
        format!("id,name,net\n{rows}Kokku,,14.75\n"),
        format!("id,name,net\n{rows}Total (2 orders),,$14.75\n"),
        format!("id,name,net\nTOTAL,,14.75\n{rows}"),
        "id,name,net\n1,Ann,10.50\nSubtotal,,10.50\n2,Bo,4.25\nSubtotal,,4.25\nTotal,,14.75\n".to_owned(),
        "id;name;net\n1;Ann;10,50\n2;Bo;4,25\nSumme;;14,75\n".to_owned(),
    ] {
        assert_eq!(csv(&content, "--key id", "of totals"), json!([[1, "Ann", 10.5], [2, "Bo", 4.25]]), "{content}");
    }
    let with_note = format!("id,name,net\n{rows}Total,,14.75\nPrinted on Monday\n");
    assert_eq!(csv(&with_note, "--skip-footer 1", "left out 1 row of totals").as_array().unwrap().len(), 2);
}

#[test]
fn a_row_that_only_looks_like_totals_stops_the_table() {
    for last in ["Total,99,9", "Total,12,6", "Total 2025,12,6", "Total,,", "\nPrinted on Monday,,"] {
        let content = format!("name,net,age\nAnn,5,30\nBo,7,40\n{last}\n");
        refused(&content, "").says("this looks like a").says("--skip-footer 1").says("--skip-footer 0");
        assert_eq!(csv(&content, "--skip-footer 1", "succeeded").as_array().unwrap().len(), 2);
        assert_eq!(csv(&content, "--skip-footer 0", "succeeded").as_array().unwrap().len(), 3);
    }
}

#[test]
fn ordinary_rows_are_not_taken_for_totals() {
    for content in [
        "id,name,n\n1,Ann,10\n2,Bo,20\n3,Cy,30\n",
        "order,line,note\nA,1,x\nA,2,y\nA,3,\n",
        "who,fund,net\nAna,x,100\nAna,y,100\nAna,,200\n",
        "channel,orders,refunds\nweb,158,1\nshop,527,1\nNULL,81,2\n",
        "sku,name,note\n100,a,x\n200,b,y\nA100,c,\n",
        "id,name\n1,Ann\n2,Bo\n3,\n",
        "firm,staff\nShell,90\nTotal,100\nBP,70\n",
        "firm,staff\nTotal,100\nShell,90\nBP,70\n",
        "firm,staff\nAcme,5\nBolt,7\nTotal Wine,9\n",
        "word\nsome\nnone\ntotal\n",
    ] {
        assert_eq!(csv(content, "", "").as_array().unwrap().len(), 3, "{content}");
    }
}

#[test]
fn skip_footer_tells_of_an_ordinary_row_that_it_drops() {
    let said = "t.csv line 3: left out 1 row under `skip_footer` that looked like data";
    assert_eq!(csv("id,n\n1,5\n2,6\n", "--skip-footer 1", said), json!([[1, 5]]));
    assert_eq!(csv("id,n\n1,5\n1 row\n", "--skip-footer 1", ""), json!([[1, 5]]));
}

#[test]
fn every_row_of_a_csv_file_that_alluvion_wrote_is_data() {
    let folder = Folder::new();
    folder.write("t.csv", "name,net\nAnn,5\nBo,7\nTotal,12\n");
    folder.write(
        "alluvion.yml",
        "syncs: {s: {source: t.csv, destination: {type: file, path: out, format: csv}, skip_footer: 0, system_columns: none}}",
    );
    folder.ok("run");
    folder.sync("out", "").exits(0);
    assert_eq!(folder.table("t"), json!([["Ann", 5], ["Bo", 7], ["Total", 12]]));
}

#[test]
fn subtotals_are_left_out_wherever_their_label_is() {
    let [north, south] = ["N,a,100\nN,b,200\n", "S,c,5\n"];
    for rows in [
        format!("{north}N,Total,300\n{south}S,Total,5\n"),
        format!("{north}N Total,,300\n{south}S Total,,5\nGrand Total,,305\n"),
        format!("{south}S Total,,5\n{north}N Total,,300\nGrand Total,,305\n"),
        format!("{north},,300\n{south},,5\n"),
        format!("{north}{south}All,,305\n"),
        format!("{north}{south}NULL,NULL,305\n"),
        format!(",,305\n{north}{south}"),
    ] {
        let table = csv(&format!("land,city,net\n{rows}"), "", "of totals");
        assert_eq!(table, json!([["N", "a", 100], ["N", "b", 200], ["S", "c", 5]]), "{rows}");
    }
    assert_eq!(csv("who,hours\nAnn,7:30\nBo,8:45\nTotal,16:15\n", "", "of totals").as_array().unwrap().len(), 2);
}

#[test]
fn a_row_that_adds_up_by_chance_is_never_left_out() {
    for content in
        ["coupon,who,day,n\nA,ann,2025-01-01,1\nB,bo,2025-01-02,1\n,cy,2025-01-03,2\n", "ref,net\na,5\nb,-5\n,0\n"]
    {
        assert_eq!(csv(content, "", "").as_array().unwrap().len(), 3, "{content}");
    }
    for content in [
        "paste,n\nCrest,1\nElmex,2\nColgate Total,3\n",
        "id,firm\n1,Shell\n2,BP\n3,Total\n",
        "day,firm,net\n2025-01-01,Shell,10.00\n2025-01-02,BP,20.00\n2025-01-03,TOTAL,30.00\n",
    ] {
        refused(content, "").says("line 4: this looks like a row of totals");
    }
}

#[test]
fn unproven_totals_above_the_end_need_where() {
    for rows in ["Total,30,4.1\na,10,3.2\nb,20,5.0\n", "a,10,3.2\nb,20,5.0\nTotal,30,4.1\nend,,\n"] {
        let content = format!("name,views,rate\n{rows}");
        refused(&content, "").says("--skip-footer 0").says("--where");
        let table = csv(&content, "--skip-footer 0 --where \"views is not null and name <> 'Total'\"", "");
        assert_eq!(table, json!([["a", 10, 3.2], ["b", 20, 5.0]]));
    }
    refused("land,n,rate\nN,10,1\nN,20,3\nN Total,30,2\nS,5,1\nS Total,5,1\n", "--skip-footer 1").says("line 4");
}

#[test]
fn the_stop_for_notes_counts_them() {
    for (notes, count) in [
        (",,\nSource: ONS,,\nNote: provisional,,\n", 2),
        ("Record count:,2,\n", 1),
        ("Total,,11\nAverage,,5.5\n", 1),
        ("Subtotal,,11\n,VAT,2\nTotal,,13\n", 2),
    ] {
        let content = format!("id,name,net\n1,a,5\n2,b,6\n{notes}");
        refused(&content, "").says("this looks like a note").says(&format!("--skip-footer {count}"));
        assert_eq!(csv(&content, &format!("--skip-footer {count}"), "succeeded"), json!([[1, "a", 5], [2, "b", 6]]));
    }
    refused("id\n1\n", "--skip-footer 2").says("leaves no row");
}

#[test]
fn a_pattern_of_sums_without_labels_stops_and_so_do_stale_totals() {
    refused("land,city,n\nN,a,100\nN,b,200\nN,,300\nS,c,50\nS,d,60\nS,,110\nW,e,1\n", "").says("line 7");
    refused("land,n\nN,1000\nS,2500\nE,700\nTotal sales,4250\n", "").says("line 5");
    assert_eq!(csv("part,net\na,50\nb,100\nc,350\nd,500\n", "", "").as_array().unwrap().len(), 4);
}
